"""A folder of __global__ functions, exported and built once."""

import importlib.util
import json
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent / "sources" / "bare"
GEOMETRY = "int[] grid, int[] block, int shared_bytes=0) -> ()"


@pytest.fixture(scope="module")
def exported(export, tmp_path_factory):
    return export(SOURCE, tmp_path_factory.mktemp("hub"), "-DANSWER=42", "--build")


@pytest.fixture(scope="module")
def kernel(exported):
    return exported.load()


@pytest.fixture(scope="module")
def torch(kernel):
    return kernel.torch


def test_the_kernels_package_accepts_the_project_and_the_variant(exported):
    exported.check_with_the_kernels_package()
    assert exported.settings["general"]["hub"] == {"repo-id": "me/ops"}
    assert exported.variant.name.startswith("torch-stable-abi210-cu1")


def test_headers_keep_their_places(exported):
    assert exported.settings["kernel"]["my_ops"]["src"] == [
        "my_ops_cuda/bare/axpy.cu",
        "my_ops_cuda/bare/detail/real.cuh",
        "my_ops_cuda/bare/others.cu",
        "my_ops_cuda/common/index.cuh",
    ]


def test_the_variant_loads_offline_without_cuwheel(exported):
    printed = exported.output_without_cuwheel("print(kernel.ops.saxpy.default._schema)")
    unique = json.loads((exported.variant / "metadata.json").read_text())["id"]
    assert printed == f"{unique}::saxpy(float a, Tensor x, Tensor(a!) y, int n, {GEOMETRY}"


def test_the_folder_for_old_loaders_has_the_same_functions(exported, kernel):
    spec = importlib.util.spec_from_file_location("old", exported.variant / "my_ops/__init__.py")
    old = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(old)
    assert old.saxpy is kernel.saxpy


def test_schemas_follow_the_signatures(kernel):
    schemas = (str(getattr(kernel.ops, name).default._schema) for name in kernel.__all__)
    assert sorted(each.partition("::")[2].removesuffix(GEOMETRY) for each in schemas) == [
        "answer(Tensor(a!) out, ",
        "count_half_2(Tensor(a!) out, float start, bool down, ",
        "count_nv_bfloat16_1(Tensor(a!) out, float start, bool down, ",
        "fill_long_long_unsigned_char(Tensor(a!) out, int block_, ",
        "fill_real_real(Tensor(a!) out, float lambda_, ",
        "idle(",
        "reverse(Tensor in_, Tensor(a!) out, int gru00f6u00dfe, ",
        "saxpy(float a, Tensor x, Tensor(a!) y, int n, ",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"y": x.double()}, "'y' must have dtype float32"),
        (lambda x: {"x": x[::2]}, "'x' must be contiguous"),
        (lambda x: {"n": 2**31}, "'n' is out of range"),
        (lambda x: {"grid": [-1]}, "'grid' is out of range"),
        (lambda x: {"block": []}, "'block' must hold 1 to 3 numbers"),
        (lambda x: {}, "'x' must be a CUDA tensor"),
    ],
)
def test_a_wrong_argument_is_named_before_any_launch(kernel, torch, change, message):
    x = torch.ones(4)
    given = {"a": 1.0, "x": x, "y": x, "n": 4, "grid": [1], "block": [4]} | change(x)
    as_if_on_a_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    with pytest.raises(RuntimeError, match=rf"saxpy\(\): argument {message}"):
        kernel.ops.saxpy.default.redispatch(as_if_on_a_gpu, *given.values())


def test_it_can_be_traced_for_torch_compile(kernel, torch):
    with torch._subclasses.FakeTensorMode():
        x = torch.ones(4)
        assert kernel.saxpy(1.0, x, x, 4, [1], [4]) is None


@pytest.mark.gpu
def test_results_match_pytorch(kernel, torch):
    x, y = torch.randn(2, 1000, device="cuda")
    expected = y + 2 * x
    kernel.saxpy(2, x, y, 1000, grid=[4], block=[256])
    kernel.saxpy(2, x, y, 1000, grid=[0], block=[256])
    torch.testing.assert_close(y, expected)

    def launched(function, dtype, *arguments):
        out = torch.zeros(3, dtype=dtype, device="cuda")
        function(out, *arguments, [1], [3])
        return out.tolist()

    assert launched(kernel.count_half_2, torch.float16, 0.5, False) == [0.5, 2.5, 4.5]
    assert launched(kernel.count_nv_bfloat16_1, torch.bfloat16, 1.5, True) == [1.5, 0.5, -0.5]
    assert launched(kernel.fill_real_real, torch.float32, 0.25) == [0.25] * 3
    assert launched(kernel.fill_long_long_unsigned_char, torch.int64, 255) == [255] * 3
    assert launched(kernel.answer, torch.int32) == [42, 0, 0]
    kernel.idle([1], [1])


@pytest.mark.gpu
def test_large_shared_memory_and_a_refused_launch(kernel, torch):
    x = torch.randn(3840, 4, device="cuda")
    out = torch.empty_like(x)
    with pytest.raises(RuntimeError, match=r"reverse\(\): invalid"):
        kernel.reverse(x, out, len(x), [1], [4096])
    kernel.reverse(x, out, len(x), [1], [256], shared_bytes=x.nbytes)
    assert out.equal(x.flip(0))


@pytest.mark.gpu
def test_it_runs_in_a_graph_and_under_torch_compile(kernel, torch):
    def step(x):
        y = torch.ones_like(x)
        kernel.saxpy(2.0, x, y, x.numel(), [1], [64])
        return y

    x = torch.randn(64, device="cuda")
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), 1 + 2 * x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, 1 + 2 * x)
