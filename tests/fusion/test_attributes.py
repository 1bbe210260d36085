"""A fused module or method follows its object's attributes, as the plain one does."""

import copy
import dataclasses
import functools

import numpy as np
import pytest

import cuwheel
from cuwheel.ops import FusionError
from fusion.test_in_pytorch import backend_for

OFFSET = 1.0


@dataclasses.dataclass(slots=True)
class Settings:
    scale: float = 2.0


class Scaler:
    power = 1

    def __init__(self):
        self.settings, self.terms, self.table = Settings(), {"a": [1.0]}, np.ones(2)

    @property
    def scale(self):
        return self.settings.scale

    def apply(self, x):
        return x * self.scale**self.power + sum(self.terms["a"]) * float(self.table[1])

    __call__ = apply


@pytest.fixture
def gate(device):
    import torch

    class Gate(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.LeakyReLU(0.5))
            self.scale = 2.0
            self.first = functools.partial(torch.clamp, min=-2.5)

        def forward(self, x):
            return self.layers(self.first(x)) * (self.scale if self.training else 1.0)

    return Gate()


def changes_of(gate):
    """Yield after each change."""
    import torch

    yield
    yield gate.eval()
    yield gate.train()
    for scale in (3.0, 4.0):
        gate.scale = scale
        yield
    gate.layers[0].negative_slope = 0.25
    yield
    yield gate.layers.append(torch.nn.Softsign())
    gate.layers = torch.nn.Hardtanh()
    yield


@pytest.mark.parametrize(
    "body_of",
    [
        lambda gate: gate,
        lambda gate: gate.forward,
        lambda gate: functools.partial(type(gate).forward, gate),
        lambda gate: lambda x: gate(x),
        lambda gate: functools.partial(lambda inner, x: inner(x), cuwheel.fuse(gate)),
    ],
    ids=["module", "method", "partial", "closure", "nested"],
)
@pytest.mark.slow
def test_a_module_is_followed(device, gate, body_of):
    import torch

    fused, x = cuwheel.fuse(body_of(gate)), torch.tensor([-3.0, 2.0], device=device)
    for _ in changes_of(gate):
        torch.testing.assert_close(fused(x), gate(x))
    gate.register_forward_hook(lambda module, given, result: -result)
    torch.testing.assert_close(fused(x), body_of(gate)(x))


@pytest.mark.slow
def test_a_compiled_call_follows_the_module(device, gate):
    import torch

    fused, x = cuwheel.fuse(gate), torch.tensor([-3.0, 2.0], device=device)
    compiled = torch.compile(lambda x: fused(x) + 1, fullgraph=True, backend=backend_for(device))
    for _ in changes_of(gate):
        torch.testing.assert_close(compiled(x), gate(x) + 1)

    def both(x, function):
        first = function(x)
        gate.scale = 5.0
        second = function(x)
        gate.scale = 4.0
        return first, second

    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(both, backend="eager")(x, fused), both(x, gate))


def test_a_compiled_call_follows_a_numpy_array_or_says_that_it_cannot(device):
    import torch

    scaler, x = Scaler(), torch.ones(2, device=device)
    fused = cuwheel.fuse(scaler)
    with pytest.raises(Exception, match="reads a NumPy array from an attribute"):
        torch.compile(lambda x: fused(x) + 1, fullgraph=True, backend="eager")(x)
    compiled = torch.compile(lambda x: fused(x) + 2, backend="eager")
    for entry in (1, 7):
        scaler.table.fill(entry)
        torch.testing.assert_close(compiled(x), scaler(x) + 2)


def test_a_copy_of_a_model_follows_its_own_modules(device, gate):
    import torch

    model, x = torch.nn.ModuleList([gate]), torch.ones(1, device=device)
    model.fused = cuwheel.fuse(gate)
    twin = copy.deepcopy(model).eval()
    assert [model.fused(x).item(), twin.fused(x).item()] == [2, 1]


def test_what_a_module_gains_later_is_refused_too(device, gate):
    import torch

    fused = cuwheel.fuse(gate)
    assert fused.graph is fused.graph
    hook = gate.register_full_backward_hook(lambda *_: None)
    with pytest.raises(FusionError, match="Gate has a backward hook"):
        fused.source("float32")
    hook.remove()
    gate.scale = torch.tensor(2.0)
    with pytest.raises(FusionError, match="not Tensor"):
        fused.source("float32")
    with pytest.raises(FusionError, match="Gate has the tensor 'scale'"):
        cuwheel.fuse(lambda x: x * gate.scale.item()).source("float32")


@pytest.mark.parametrize("is_method", [True, False])
def test_a_plain_object_is_followed(host, is_method):
    scaler, x = Scaler(), np.float32([1, 2])
    fused = cuwheel.fuse(scaler.apply if is_method else scaler)
    changes = [
        lambda: None,
        lambda: setattr(scaler.settings, "scale", 3.0),
        lambda: setattr(scaler, "power", 2),
        lambda: scaler.terms["a"].append(4.0),
        lambda: scaler.table.fill(7),
    ]
    results = []
    for change in changes:
        change()
        results.append((fused(host.array(x)), scaler(x)))
    for found, expected in results:
        assert found.get().tolist() == expected.tolist()


def test_globals_stay_fixed_and_other_attributes_cause_no_new_trace(monkeypatch):
    class Shift:
        steps = 0

        def __call__(self, x):
            return x + OFFSET

    shift = Shift()
    shift.steps = 1
    fused = cuwheel.fuse(shift)
    first = fused.graph
    monkeypatch.setitem(globals(), "OFFSET", 2.0)
    shift.steps = 2
    assert fused.graph is first


def test_a_method_that_changes_its_object_is_refused():
    class Counter:
        def __init__(self):
            self.calls, self.last = 0, None

        def count(self, x):
            self.calls += 1
            return x * self.calls

        def keep(self, x):
            self.last = x + 1
            return self.last

    for method, name in [(Counter().count, "calls"), (Counter().keep, "last")]:
        with pytest.raises(FusionError, match=f"cannot set Counter.{name}"):
            cuwheel.fuse(method).source("float32")
