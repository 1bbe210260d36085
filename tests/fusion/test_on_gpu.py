"""What only a real GPU and the real array libraries can show."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from support.needs import need_program
from support.projects import REPOSITORY, run

pytestmark = pytest.mark.gpu

HOST = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)


@cuwheel.fuse
def shifted(x, bias):
    return ops.relu(x + bias), x > 0


def assert_shifted(results, to_host, x=HOST, bias=HOST[0]):
    for found, expected in zip(results, (np.maximum(x + bias, 0), x > 0), strict=True):
        np.testing.assert_array_equal(to_host(found), expected, strict=True)


def test_torch(torch):
    x = torch.tensor(HOST, device="cuda")
    assert_shifted(shifted(x, x[0]), lambda each: each.cpu().numpy())
    images = torch.randn(2, 8, 5, 5, device="cuda").to(memory_format=torch.channels_last)
    found, _ = shifted(images, images[0, :, :1, :1])
    assert found.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(found, torch.relu(images + images[0, :, :1, :1]))
    assert shifted(x[:0], x[0])[0].shape == (0, 6)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(HOST)
    assert_shifted(shifted(x, x[0]), cupy.ndarray.get)
    assert_shifted(shifted(x.T, 1), cupy.ndarray.get, HOST.T, 1)
    assert shifted(x.T, 1)[0].flags.f_contiguous
    deep = (4, *[1] * 10, 6)  # Four such shapes outgrow the room that a call has on its stack.
    assert_shifted(
        shifted(x.reshape(deep), x[:1].reshape(1, *deep[1:])), cupy.ndarray.get, HOST.reshape(deep)
    )


def test_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(HOST)
    first, _ = shifted(x, x[0]), shifted(x, 5)
    assert isinstance(first[0], jax.Array)
    assert_shifted(first, np.asarray)
    assert [float(each[0]) for each in (shifted(x[0, 0], 13), shifted(x[0, 0], 14))] == [1, 2]
    assert shifted(x.astype("bfloat16"), 1)[0].dtype == "bfloat16"
    with pytest.raises(ValueError, match="is read-only"):
        shifted(x, 1, out=(x, None))


def test_numba():
    cuda = pytest.importorskip("numba.cuda")
    for stream in (0, cuda.stream()):
        results = shifted(cuda.to_device(HOST, stream), cuda.to_device(HOST[0], stream))
        assert_shifted(results, lambda each: each.copy_to_host())


def test_a_side_stream_and_a_captured_graph(torch):
    x = torch.zeros(1 << 20, device="cuda")
    shifted(x, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert shifted(x.fill_(2), 1)[0].min().item() == 3
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result, _ = shifted(x, 1)
    x.fill_(7)
    graph.replay()
    assert result.min().item() == 8


def test_many_threads_make_the_first_call(torch):
    fused, x = cuwheel.fuse(lambda x, a: x * a - 1), torch.ones(99, device="cuda")
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda a: fused(x, a).sum().item(), range(200))
    assert list(totals) == [99 * (a - 1) for a in range(200)]


@pytest.mark.parametrize("shape", [(2**32 + 11,), (2**21 + 1, 1027)])
def test_more_than_two_to_the_31_elements(torch, shape):
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("it needs 40 GB of GPU memory")
    x = torch.randint(-99, 99, shape, dtype=torch.int8, device="cuda").half()
    bias = x[0] if len(shape) > 1 else 1
    found, signs = shifted(x, bias)
    assert torch.equal(signs, x > 0)
    assert torch.equal(found, (x + bias).relu_())
    del x, bias, found, signs
    torch.cuda.empty_cache()


def test_no_access_strays_under_compute_sanitizer():
    pytest.importorskip("cupy")
    code = """
import cupy, pytest, sys
cupy.cuda.set_allocator(None)  # In a pool, a stray access would still be inside an allocation.
sys.exit(pytest.main(["tests/fusion/test_calls.py", "-q", "-m", "gpu", "-k", sys.argv[1]]))
"""
    chosen = "(views and float16) or axes or tails or empty or each_result"
    sanitizer = [
        need_program("compute-sanitizer"),
        "--error-exitcode=9",
        "--target-processes=application-only",
    ]
    report = run(*sanitizer, sys.executable, "-c", code, chosen, cwd=REPOSITORY).stdout
    assert "ERROR SUMMARY: 0 errors" in report
