"""What is read from a kernel's code: its writes, grid.sync(), and the module's variables."""

import struct
from pathlib import Path

import numpy as np
import pytest

import cuwheel
from cuwheel._kernels.handles import ptx
from support.needs import need_module
from support.standin import Driver, Interface, floats, on_standin

SOURCE = Path(__file__).parent / "sources" / "effects.cu"
SIZES = {"weights": 16, "offset": 4, "launches": 8, "shared_with_host": 8, "table": 8, "filter": 8}


@pytest.fixture(scope="module")
def effects(load, tmp_path_factory):
    folder = tmp_path_factory.mktemp("effects")
    module = on_standin(load(SOURCE), folder)
    for name, size in SIZES.items():
        (symbol,) = (each for each in ptx.variables(module.PTX) if each.rstrip("E").endswith(name))
        Driver(folder).declare(symbol, [size])
    return module


def written(layout):
    flags = [layout.written] if layout.kind == "p" else []
    for member in layout.members:
        flags += written(member.layout)
    return flags


def test_a_pointer_counts_as_written_unless_the_code_only_reads_it(effects):
    assert {name: written(each.layout) for name, each in effects.KERNELS.items()} == {
        "use_variables": [True],
        "reverse": [True],
        "ranks": [True],
        "gather": [False, False, True],
        "in_struct": [False, True],
        "either": [True, True],
        "by_call": [True, True],
        "by_atomic": [True, True],
        "by_asm": [True, True],
        "by_index": [True, True],
        "by_table": [False, True],
        "from_table": [False, True],
        "counted": [True],
        "looked_up": [False, True],
        "for_another_arch": [True],
    }
    elsewhere = {name for name, each in effects.KERNELS.items() if each.reaches_elsewhere}
    assert elsewhere - {"by_index"} == {"use_variables", "by_table", "from_table", "counted"}


@pytest.mark.parametrize("flags", [[], ["-G"]])
def test_only_a_kernel_that_waits_for_its_grid_is_launched_cooperatively(load, tmp_path, flags):
    module, x = on_standin(load(SOURCE, nvcc_flags=flags), tmp_path), Interface(floats())
    driver = Driver(tmp_path)
    module.reverse[2, 4, 7](x)
    module.ranks[2, 4, 7](x)
    calls = driver.calls("cuLaunchCooperativeKernel", "cuLaunchKernel")
    assert [(each["call"], each["grid"][0], each["stream"]) for each in calls] == [
        ("cuLaunchCooperativeKernel", 2, 7),
        ("cuLaunchKernel", 2, 7),
    ]
    with pytest.raises(RuntimeError, match=r"reverse\(\) calls grid.sync\(\).* holds 40 of this"):
        module.reverse[41, 4](x)


def test_each_variable_that_can_change_has_a_handle(effects):
    assert set(effects.__all__) - {"KERNELS", "PTX", "Pair", "Filter", *effects.KERNELS} == {*SIZES}
    assert repr(effects.filter) == "<variable Filter audio::filter>"


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("weights", np.array([[1, 2], [3, 0.5]]), [[1, 2], [3, 0.5]]),
        ("weights", struct.pack("4f", 4, 3, 2, 1), [[4, 3], [2, 1]]),
        ("offset", np.int8(-7), -7),
        ("launches", 2**64 - 1, 2**64 - 1),
        ("shared_with_host", 0.1, 0.1),
        ("filter", ([-1, 2], -16, True, 1.5), ([-1, 2], -16, True, 1.5)),
        ("table", None, 0),
    ],
)
def test_a_variable_gives_back_what_it_was_set_to(effects, tmp_path, name, given, read):
    driver, variable = Driver(tmp_path), getattr(effects, name)
    variable.set(given)
    story = [each["call"] for each in driver.calls("cuCtxSynchronize", "cuMemcpyHtoD")]
    assert story == ["cuCtxSynchronize", "cuMemcpyHtoD", "cuCtxSynchronize"]
    assert variable.get() == read


def test_each_gpu_has_its_own_variables(effects, tmp_path):
    driver, x = Driver(tmp_path), Interface(floats(), device=1)
    effects.offset.set(5)
    effects.offset.set(6, device=1)
    effects.table.set(x)
    assert effects.offset.get() == 5
    assert effects.table.get(device=1) == x.address
    driver.make_current(1)
    assert effects.offset.get() == 6
    assert effects.offset.get(device=0) == 5


def test_a_wrong_value_changes_nothing(effects, tmp_path):
    driver = Driver(tmp_path)
    with pytest.raises(ValueError, match=r"weights.set\(\): 'weights\[1\]' must have 2 items, not"):
        effects.weights.set([[1, 2], [3]])
    with pytest.raises(OverflowError, match="out of range for int32"):
        effects.offset.set(2**31)
    with pytest.raises(TypeError, match="must be an integer, not float"):
        effects.offset.set(0.5)
    with pytest.raises(ValueError, match="'device' must be a GPU's number"):
        effects.offset.get(device="cuda:0")
    assert driver.calls("cuMemcpyHtoD") == []


def test_a_tracer_is_told_that_it_would_miss_a_copy(effects, tmp_path):
    need_module("torch")
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def function(x):
        effects.offset.set(9)
        return x + 1

    Driver(tmp_path)
    with pytest.raises(RuntimeError, match=r"offset.set\(\) cannot be traced"):
        make_fx(function)(torch.ones(1))
    torch.compile(function, backend="eager")(torch.ones(1))
    assert effects.offset.get() == 9


SPREAD = {
    "common.cuh": "static __constant__ float gain; __device__ void wait();",
    "a.cu": '#include "common.cuh"\n__global__ void run(float* x) { *x = gain; wait(); }',
    "b.cu": """#include <cooperative_groups.h>
#include "common.cuh"
namespace state { __device__ float run; }
__device__ void wait() { state::run = gain; cooperative_groups::this_grid().sync(); }""",
}


def spread(folder):
    (folder / "sources").mkdir()
    for name, text in SPREAD.items():
        (folder / "sources" / name).write_text(text)
    return folder / "sources"


def test_linked_files_keep_their_own_variables_and_pass_a_barrier_on(load, tmp_path):
    module = on_standin(load(spread(tmp_path), rdc=True), tmp_path)
    assert sorted(module.__all__[2:]) == ["gain_a", "gain_b", "run", "run_"]
    driver = Driver(tmp_path)
    module.run[1, 1](Interface(floats()))
    assert len(driver.calls("cuLaunchCooperativeKernel")) == 1


@pytest.mark.gpu
def test_on_a_gpu(torch, tmp_path):
    module = cuwheel.load(SOURCE)
    x, y = torch.arange(2048.0, device="cuda"), torch.zeros(3, device="cuda")
    assert module.offset.get() == 3
    assert module.launches.get() == 0
    module.weights.set(x[10:14].view(2, 2))
    module.offset.set(100)
    module.table.set(x)
    module.shared_with_host.set(0.5)
    module.filter.set(module.Filter([1, 7], -3, True, 0.5))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        module.use_variables[1, 1](y, 1)
    assert module.launches.get() == 1
    assert y.tolist() == [114, 1.5, -10.5]

    with pytest.raises(RuntimeError, match=r"calls grid.sync\(\).* holds [1-9]\d+ of this size"):
        module.reverse[100_000, 256](x)
    module.reverse[64, 32](x)
    assert x.tolist() == list(range(2047, -1, -1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module.reverse[64, 32](x)
    graph.replay()
    assert x.tolist() == list(range(2048))

    linked = cuwheel.load(spread(tmp_path), rdc=True)
    linked.gain_a.set(2)
    linked.gain_b.set(3)
    linked.run[2, 1](x)
    assert x[0].item() == 2
    assert linked.run_.get() == 3
