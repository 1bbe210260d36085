"""PyTorch's own operator samples give the same bits through overrides that only hand calls on."""

import contextlib
import itertools

import pytest

from cuwheel._kernels.pytorch.aten_operators import AtenOperator
from cuwheel._kernels.pytorch.dispatching import register
from support.needs import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# Their results differ from run to run.
UNSETTLED = ("empty", "resize", "lstsq")


def calls_of(torch, info, device):
    """Yield the operator's first samples, and tensors beside numbers that their dtype lacks."""
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo

    for dtype in (torch.float32, torch.float16, torch.uint8):
        if not info.supports_dtype(dtype, device):
            continue
        # sample_inputs() and torch.manual_seed() each read the whole stack, which takes minutes.
        torch.default_generator.manual_seed(0)
        samples = info.sample_inputs_func(info, device, dtype, False)
        for sample in itertools.islice(samples, 4):
            yield (sample.input, *sample.args), sample.kwargs
        if isinstance(info, BinaryUfuncInfo):
            for shape, number in itertools.product([(), (2,)], [65536.0, 300, 1e-9, True]):
                value = 0.25 if dtype.is_floating_point else 200
                tensor = torch.full(shape, value, dtype=dtype, device=device)
                yield from [((tensor, number), {}), ((number, tensor), {})]


def run(torch, info, arguments, keywords):
    def own_copy(tensor):  # Some operators write to their arguments.
        is_plain = tensor.layout == torch.strided and tensor.is_contiguous()
        return tensor.clone() if is_plain and "strided" not in info.name else tensor

    torch.default_generator.manual_seed(0)
    copies = torch.utils._pytree.tree_map_only(torch.Tensor, own_copy, arguments)
    return info.op(*copies, **keywords)


def operators_reached(torch, info, calls):
    """Return the overloads that the calls dispatch to, and those of the operator's own name."""
    from torch.utils._python_dispatch import TorchDispatchMode

    packet = getattr(torch.ops.aten, info.aten_name or info.name, None)
    found = {getattr(packet, name) for name in packet.overloads()} if packet else set()
    found = {each for each in found if torch._C._dispatch_has_kernel(each.name())}
    found = {each for each in found if torch.Tag.pointwise in each.tags}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, overload, types, arguments=(), keywords=None):
            found.add(overload)
            return overload(*arguments, **(keywords or {}))

    for call in calls:
        with Recorder(), contextlib.suppress(Exception):
            run(torch, info, *call)
    return [each for each in found if each.namespace == "aten"]


def test_every_sample(torch):
    need_module("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    compared, wrong = 0, set()
    for info in op_db:
        if any(word in info.name for word in UNSETTLED):
            continue
        cases = []
        for call in calls_of(torch, info, "cpu"):
            with contextlib.suppress(Exception):  # PyTorch itself refuses some.
                cases.append((call, run(torch, info, *call)))
        cases = [case for case in cases if case[1] is not NotImplemented]
        reached = operators_reached(torch, info, [call for call, _ in cases])
        library = torch.library.Library("aten", "IMPL")
        try:
            for overload in reached:
                name, _, variant = overload.name().removeprefix("aten::").partition(".")
                register(library, AtenOperator(name, variant), "CPU", overload, compiled=True)
            results = [run(torch, info, *call) for call, _ in cases]
        finally:
            library._destroy()
        for found, (_, expected) in zip(results, cases, strict=True):
            compared += 1
            try:
                torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
            except AssertionError:
                wrong.add(info.name)
    assert not wrong
    assert compared > 5000
