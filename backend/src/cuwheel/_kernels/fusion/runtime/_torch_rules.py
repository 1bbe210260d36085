"""What PyTorch must know of a fused function: its results' shapes, and its gradients.

An export holds this text too, so it imports only what lies in an export's package.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

# These lie beside this file only in a built module.
from ._torch_guards import torch  # type: ignore[import-not-found, unused-ignore]
from ._torch_private import arguments_of, below_autograd  # type: ignore[import-not-found, unused-ignore]


def is_array(argument: Any) -> bool:
    """Return whether it is a tensor. A 0-dim one on the CPU counts as a number instead."""
    return isinstance(argument, torch.Tensor) and (argument.ndim > 0 or not argument.is_cpu)


def dtype_name(tensor: Any) -> str:
    """Return a name such as "float32"."""
    return str(tensor.dtype).removeprefix("torch.")


def new_result(dtype: str, positions: Sequence[int], arguments: Sequence[Any]) -> Any:
    """Allocate a result that is computed from the arguments at these positions.

    It gets the memory order of the first of them that has its whole shape, and is not expanded.
    """
    tensors = [arguments[each] for each in positions]
    torch_dtype = getattr(torch, dtype)
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    for tensor in tensors:
        if tensor.shape == shape and not _is_expanded(tensor):
            return torch.empty_like(tensor, dtype=torch_dtype)
    first_array = next(each for each in arguments if is_array(each))
    return first_array.new_empty(shape, dtype=torch_dtype)


def _is_expanded(tensor: Any) -> bool:
    axes = zip(tensor.stride(), tensor.shape, strict=True)
    return any(step == 0 and extent != 1 for step, extent in axes)


def refuse_tangents(name: str, arguments: Sequence[Any]) -> None:
    """Raise if forward AD follows an argument, since the results would have no tangent."""
    for each in arguments:
        is_tensor = isinstance(each, torch.Tensor)
        if is_tensor and torch.autograd.forward_ad.unpack_dual(each).tangent is not None:
            raise NotImplementedError(f"{name}() has a backward, but no forward-mode derivative")


def wanted_gradients(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Return the positions of the arguments that autograd follows."""
    if not torch.is_grad_enabled():
        return ()
    positions = []
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor) and argument.requires_grad:
            positions.append(position)
    return tuple(positions)


def recording(
    name: str,
    parameters: Sequence[str],
    launch: Callable[..., Any],
    backward_for: Callable[[Sequence[Any], tuple[int, ...]], Any],
) -> Callable[..., Any]:
    """Return a function like ``launch`` that autograd records.

    ``backward_for`` takes the arguments and the wanted positions, and gives a ``_fused.Backward``.
    """

    def forward(context: Any, *arguments: Any) -> Any:
        returned = launch(*arguments)
        wanted = tuple(i for i, is_wanted in enumerate(context.needs_input_grad) if is_wanted)
        context.call, sources, terms, differentiable, obstacles = backward_for(arguments, wanted)
        for position in wanted:
            if position in obstacles or not is_array(arguments[position]):
                reason = obstacles.get(position, "a 0-dim tensor on the CPU counts as a number")
                raise ValueError(
                    f"{name}(): '{parameters[position]}' requires a gradient, but {reason}"
                )
        results = returned if isinstance(returned, tuple) else (returned,)
        # Keep the arguments that the backward reads: the tensors' positions, and the numbers.
        context.sources = sources
        context.saved = []
        context.numbers = {}
        for kind, position in sources:
            if kind != "argument":
                continue
            if isinstance(arguments[position], torch.Tensor):
                context.saved.append(position)
            else:
                context.numbers[position] = arguments[position]
        context.save_for_backward(*[arguments[position] for position in context.saved])
        context.terms = []
        for position, index, made_from in terms:
            if position in wanted:
                context.terms.append((position, index, made_from, arguments[position].shape))
        context.results = [(each.ndim, each.dtype) for each in results]
        constant = [each for index, each in enumerate(results) if not differentiable[index]]
        context.mark_non_differentiable(*constant)
        context.set_materialize_grads(False)
        return returned

    methods = {"forward": staticmethod(forward), "backward": staticmethod(_backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    return function.apply  # type: ignore[no-any-return]


def _backward(context: Any, *given: Any) -> tuple[Any, ...]:
    """Launch the backward once, and sum each of its results to its argument's shape.

    ``given`` has the gradient of each forward result, or None. A term says that the backward's
    result ``index``, which is ``made_from`` some of those, adds to the argument at ``position``.
    """
    gradients: list[Any] = [None] * len(context.needs_input_grad)
    terms = []
    for position, index, made_from, shape in context.terms:
        if any(given[each] is not None for each in made_from):
            terms.append((position, index, shape))
    if not terms:
        return tuple(gradients)
    arguments = dict(zip(context.saved, context.saved_tensors, strict=True)) | context.numbers
    first_given = next(each for each in given if each is not None)

    def backward_input(kind: str, index: int) -> Any:
        if kind == "argument":
            return arguments[index]
        if kind == "present":
            return given[index] is not None
        if given[index] is not None:
            return given[index]
        ndim, dtype = context.results[index]
        return first_given.new_zeros((1,) * ndim, dtype=dtype)

    inputs = [backward_input(kind, index) for kind, index in context.sources]
    results = context.call(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    for position, index, shape in terms:
        part = results[index].sum_to_size(shape)
        earlier = gradients[position]
        gradients[position] = part if earlier is None else earlier + part
    return tuple(gradients)


def autograd_kernel(
    name: str,
    parameters: Sequence[str],
    operator: Any,
    backward_for: Callable[[Sequence[Any], tuple[int, ...]], Any],
) -> Callable[..., Any]:
    """Return an operator's kernel for autograd. ``register_autograd``'s would drop tangents."""

    def launch(*arguments: Any) -> Any:
        with below_autograd():
            return operator(*arguments)

    record = recording(name, parameters, launch, backward_for)

    def kernel(*arguments: Any) -> Any:
        refuse_tangents(name, arguments)
        if wanted_gradients(arguments):
            return record(*arguments)
        return launch(*arguments)

    return kernel


def register(library: Any, operator: Any, variants: Mapping[tuple[str, ...], Any]) -> None:
    """Complete an exported operator. ``variants`` has its results and backward, by dtypes."""
    name = operator.name().partition("::")[2]

    def variant(arguments: Sequence[Any]) -> Any:
        dtypes = tuple(dtype_name(each) for each in arguments if isinstance(each, torch.Tensor))
        if dtypes not in variants:
            taken = " and ".join(str(each) for each in variants)
            raise TypeError(f"{name}() takes {taken}, not {dtypes}")
        return variants[dtypes]

    def fake(*arguments: Any) -> Any:
        if any(isinstance(each, torch.Tensor) and not each.is_meta for each in arguments):
            raise NotImplementedError(f"{name}(): all tensors must be on one GPU")
        described, _ = variant(arguments)
        results = tuple(new_result(dtype, read, arguments) for dtype, read in described)
        return results if len(results) > 1 else results[0]

    def backward_for(arguments: Sequence[Any], wanted: tuple[int, ...]) -> Any:
        _, backward = variant(arguments)
        return backward

    # Not by register_fake, after which PyTorch 2.11 would refuse the user's own.
    library.impl(name, fake, "CompositeExplicitAutograd")
    parameters = [each.name for each in arguments_of(operator)]
    kernel = autograd_kernel(name, parameters, operator, backward_for)
    library.impl(name, kernel, "Autograd")


def redirect_autocast(library: Any, operator: Any, widened: Any) -> None:
    """Have an exported operator's calls under autocast go to the one that has those dtypes."""
    name = operator.name().partition("::")[2]
    library.impl(name, lambda *arguments: widened(*arguments), "AutocastCUDA")
