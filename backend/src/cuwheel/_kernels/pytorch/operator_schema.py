"""Describe a bound host function as an operator, for ``_torch_host.py`` to register."""

from cuwheel._kernels.handles.naming import distinct, parameter_names
from cuwheel._kernels.pytorch.functions import UNREAD_SCHEMA, HostFunction
from cuwheel._kernels.pytorch.host_types import STABLE_LIST, HostType

SCHEMA_TYPES = {
    "at::Device": "Device",
    "at::Scalar": "Scalar",
    "at::ScalarType": "ScalarType",
    "at::Tensor": "Tensor",
    "bool": "bool",
    "double": "float",
    "float": "float",
    "int64_t": "int",
    "std::string": "str",
    "std::string_view": "str",
    "torch::stable::Device": "Device",
    "torch::stable::Tensor": "Tensor",
}
_ENDINGS = {
    "at::ArrayRef": "[]",
    "at::OptionalArrayRef": "[]?",
    "std::optional": "?",
    "std::vector": "[]",
    STABLE_LIST: "[]",
}


def operator_fields(function: HostFunction) -> dict[str, object]:
    """Return the fields of its ``_torch_host.Description``."""
    names = parameter_names(function.signature)
    kinds = [kind for _, kind in function.parameters]
    types = [_schema_type(kind) for kind in kinds]
    results = [_schema_type(kind) for kind in function.results]
    written = function.written
    returned = function.returned
    if not results and not written:  # A const tensor's elements can be written all the same.
        written = [position for position, kind in enumerate(kinds) if kind.holds_tensor]
    if None in (*types, *results):
        return {"parameters": names, "obstacle": "an operator takes no tuple, and nests none"}
    if function.may_hide_writes:
        return {"parameters": names, "obstacle": UNREAD_SCHEMA}
    returns_reference = any(each.reference and each.holds_tensor for each in function.results)
    if returned is None and written and returns_reference:
        if len(written) > 1 or function.result.is_tuple or results != [types[written[0]]]:
            return {"parameters": names, "obstacle": "nothing tells which argument it returns"}
        returned = written[0]
    if returned is not None:
        # torch.compile takes no operator that returns its argument, so the caller does that.
        results = []
    # The parser of schemas knows only ASCII, and keeps two words for itself.
    ascii_names = [name if name.isascii() else "arg" for name in names]
    spelled = distinct(ascii_names, taken=("Ellipsis", "NoneType"))
    for position in written:
        types[position] = str(types[position]).replace("Tensor", f"Tensor(a{position}!)")
    arguments = ", ".join(f"{kind} {name}" for kind, name in zip(types, spelled, strict=True))
    returns = results[0] if len(results) == 1 else f"({', '.join(str(each) for each in results)})"
    return {
        "parameters": names,
        "schema": f"({arguments}) -> {returns}",
        "written": {spelled[position]: position for position in written},
        "has_results": bool(results),
        "returned": returned,
        "wraps_result": function.result.is_tuple and len(results) == 1,
    }


def _schema_type(kind: HostType) -> str | None:
    """Return a schema's name for a type, or None if it has none."""
    if kind.name in _ENDINGS:
        item = _schema_type(kind.items[0])
        return None if item is None else item + _ENDINGS[kind.name]
    return "SymInt" if kind.is_integer else SCHEMA_TYPES.get(kind.name)
