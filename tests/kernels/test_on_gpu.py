"""Real launches, with each library that is installed."""

import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cuwheel
from support.needs import need_program

pytestmark = pytest.mark.gpu

SOURCES = Path(__file__).parent / "sources"
N = 1000
SLOW = 100_000_000  # clock cycles: about 50 ms
RAMP = np.arange(N, dtype=np.float32)


@pytest.fixture(scope="module")
def ops():
    return cuwheel.load(SOURCES / "arguments.cu")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jnp(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax.numpy")


@pytest.fixture
def numba():
    return pytest.importorskip("numba.cuda")


@pytest.fixture(params=["table", "capsule"])
def tensor(request, torch):
    """Makes tensors that are read as those of torch 2.10 and later, or as those before."""

    class WithoutTable(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    kind = torch.Tensor if request.param == "table" else WithoutTable
    return lambda host: torch.tensor(host, device="cuda").as_subclass(kind)


def test_torch(ops, tensor):
    x, y = tensor(RAMP).requires_grad_(), tensor(RAMP)
    ops.saxpy[4, 256](2.0, x[1:], y[1:], N - 1)
    assert y.tolist() == list(3 * RAMP)


def test_cupy(ops, cupy):
    y = cupy.asarray(RAMP)
    ops.saxpy[4, 256](2.0, cupy.asarray(RAMP)[1:], y[1:], N - 1)
    assert y.tolist() == list(3 * RAMP)
    records = cupy.empty(4, np.dtype("i4,f4"))
    ops.pointers[1, 1](records, None, None, cupy.zeros(2, "c8"), None, records, None, None)


def test_numba(ops, numba):
    stream = numba.stream()
    for where in (0, stream):
        x, y = numba.to_device(RAMP, where), numba.to_device(RAMP, where)
        ops.saxpy[4, 256](2.0, x, y, N)
        ops.saxpy[4, 256, where](2.0, x, y, N)
        result = y.copy_to_host(stream=where)
        stream.synchronize()
        assert list(result) == list(5 * RAMP)


def test_jax_arrays_are_read_only_inputs(ops, jnp, cupy):
    y = cupy.zeros(N, "f4")
    ops.saxpy[4, 256](2.0, jnp.arange(N, dtype="float32") + 1, y, N)
    assert y.tolist() == list(2 * RAMP + 2)
    ops.widen[1, 4](jnp.arange(4, dtype="bfloat16"), y)
    assert y[:4].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="'y' is read-only"):
        ops.saxpy[4, 256](2.0, y, jnp.zeros(N), N)


def test_jax_cannot_reuse_a_dropped_input_while_it_is_read(ops, jnp, cupy):
    y = cupy.zeros(N, "f4")
    jnp.full(N, 9.0).block_until_ready()
    ops.slow_copy[1, N](jnp.full(N, 1.0), y, SLOW)
    overwriters = [jnp.full(N, 9.0) for _ in range(20)]
    assert y.tolist() == [1] * N
    assert float(overwriters[-1][0]) == 9


def test_scalars_and_structs_arrive_whole(ops, torch):
    out, data = torch.zeros(11, dtype=torch.float64).cuda(), torch.tensor([0.0, 2.5]).cuda()
    ops.echo_reals[1, 1](out, 0.1, 0.1, 0.1, 0.1)
    kinds = torch.float16, torch.bfloat16, torch.float32, torch.float64
    assert out[:4].tolist() == [torch.tensor(0.1, dtype=kind).item() for kind in kinds]
    job = ops.Job(9, 0.5, data, [[1, 2], [3, 4]], (-5, 6), 7, -64, struct.pack("f", 8))
    ops.echo_structs[1, 1](out, 1, job, ops.Wide(11), (1, 2, 3, 12))
    assert out.tolist() == [1, 9, 0.5, 2.5, 3, 6, 7, -64, 8, 11, 12]


def test_wrong_tensors_are_refused(ops, torch):
    good = torch.zeros(4, 4, device="cuda")
    for bad, message in [
        (good.half(), "'x' must hold float32, not float16"),
        (good.T, "'x' is not C-contiguous"),
        (good.cpu(), "'x' is in host memory"),
        (good.cpu().pin_memory(), "'x' is in host memory"),
        (good.cfloat().conj(), r"'x' is a lazy view; call resolve_conj\(\)"),
        (good.cfloat().conj().imag, r"'x' is a lazy view; call resolve_neg\(\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ops.saxpy[1, 1](1.0, bad, good, 1)
    with pytest.raises(TypeError, match="'a' must be a real number, not Tensor"):
        ops.saxpy[1, 1](good[0, 0], good, good, 1)


@pytest.mark.parametrize("given", [False, True])
def test_torch_side_stream(ops, torch, tensor, given):
    x, y, side = tensor(RAMP), tensor(0 * RAMP), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(None if given else side):
        ops.slow_copy[1, N, side if given else None](x, y, SLOW)
    assert torch.cuda.default_stream().query()
    assert not side.query()
    side.synchronize()
    assert y.tolist() == list(RAMP)


def test_cupy_side_stream(ops, cupy):
    x, y = cupy.asarray(RAMP), cupy.zeros(N, "f4")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        ops.slow_copy[1, N](x, y, SLOW)
        assert not side.done
        assert y.tolist() == list(RAMP)


def test_two_libraries_on_two_side_streams_see_each_others_work(ops, torch, cupy):
    ramp, middle = cupy.asarray(RAMP), cupy.zeros(N, "f4")
    result, ones = torch.zeros(N, device="cuda"), torch.ones(N, device="cuda")
    ops.saxpy[4, 256](0.0, ones, result, N)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        ops.slow_copy[1, N](ramp, middle, SLOW)  # on CuPy's stream
        ops.saxpy[4, 256](1.0, ones, middle, N)  # on torch's
        ops.slow_copy[1, N](middle, result, SLOW)  # on CuPy's
        assert result.tolist() == list(RAMP + 1)


def test_a_first_launch_can_be_captured_by_torch(torch):
    fresh = cuwheel.load(SOURCES / "arguments.cu", defines=["UNSEEN_BY_THE_DRIVER"])
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    last, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fresh.saxpy[4, 256](2.0, x, y, N)
        fresh.through_shared[1, 1, None, 60_000](last, 14_999)
    assert not y.any()
    for _ in range(3):
        graph.replay()
    assert y.tolist() == [6] * N
    assert last.item() == 7


def test_capture_by_cupy(ops, cupy):
    x, y = cupy.ones(N, "f4"), cupy.zeros(N, "f4")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ops.saxpy[4, 256](2.0, x, y, N)
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert y.tolist() == [4] * N


def test_threads_that_have_never_used_cuda(ops, torch):
    x, rows = torch.ones(N, device="cuda"), list(torch.zeros(8, N, device="cuda"))

    def work(index):
        for _ in range(500):
            ops.saxpy[4, 256](index, x, rows[index], N)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert [set(row.tolist()) for row in rows] == [{500 * index} for index in range(8)]


def test_refused_launches_leave_the_gpu_usable(ops, torch):
    y = torch.zeros(1, device="cuda")
    with pytest.raises(RuntimeError, match=r"block \(2048, 1, 1\) .* at most 1024 threads"):
        ops.nothing[1, 2048]()
    with pytest.raises(RuntimeError, match="9000000 shared bytes"):
        ops.through_shared[1, 1, None, 9_000_000](y, 0)
    other = "75" if torch.cuda.get_device_capability()[0] != 7 else "80"
    elsewhere = cuwheel.load(source="__global__ void k() {}", archs=other)
    with pytest.raises(RuntimeError, match=f"no kernel image .* built for sm_{other}") as caught:
        elsewhere.k[1, 1]()
    assert torch.cuda.get_device_name() in str(caught.value)
    ops.through_shared[1, 1, None, 60_000](y, 14_999)
    assert y.item() == 7


@pytest.mark.parametrize(
    "options", [{}, {"rdc": True}, {"archs": "compute_75"}, {"archs": "75,native"}], ids=str
)
def test_the_driver_knows_every_symbol(options, torch):
    names = cuwheel.load(SOURCES / "names.cu", **options)
    for kernel in (names.file_local, names.hidden, names.tile_float_4, names.touch_int_ptr):
        kernel[1, 1](None)
    names.unmangled[1, 1](2**63)
    y = torch.ones(1, device="cuda")
    names.saxpy[1, 1](3.0, y, y, 0)
    assert y.item() == 6


@pytest.mark.parametrize(("count", "errors"), [(N, False), (N + 1, True)])
def test_compute_sanitizer_finds_only_a_planted_fault(ops, cupy, count, errors):
    script = f"""
import cupy, cuwheel
cupy.cuda.set_allocator(None)
ops = cuwheel.load({str(SOURCES / "arguments.cu")!r})
x, out = cupy.zeros({N}, "f4"), cupy.zeros(11)
job = ops.Job(9, 0.5, x, [[1, 2], [3, 4]], (-5, 6), 7, -64, bytes(4))
with cupy.cuda.Stream():
    ops.echo_structs[1, 1](out, 1, job, (11,), (1, 2, 3, 12))
    ops.through_shared[1, 1, None, 60_000](x, 14_999)
    ops.saxpy[4, 256](2.0, x, x, {count})
cupy.cuda.Device().synchronize()
"""
    command = [
        need_program("compute-sanitizer"),
        "--error-exitcode=1",
        sys.executable,
        "-c",
        script,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert ("Invalid __global__ read" in done.stdout) == errors, done.stdout + done.stderr
    assert ("ERROR SUMMARY: 0 errors" in done.stdout) != errors, done.stdout + done.stderr
    assert bool(done.returncode) == errors
