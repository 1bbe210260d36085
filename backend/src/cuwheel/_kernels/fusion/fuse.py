"""``cuwheel.fuse``: run a Python function of arrays as one GPU kernel."""

import copy
import functools
import os
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

from cuwheel._kernels.fusion.attributes import owners_of
from cuwheel._kernels.fusion.definition import Definition, Fusable, Trace, being_traced
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.parameters import arguments_for, bind
from cuwheel._kernels.fusion.symbolic import Operation, Value
from cuwheel._kernels.fusion.tracing import replay
from cuwheel._kernels.fusion.variant import TranslationUnit
from cuwheel._kernels.fusion.watching import current_reads
from cuwheel._kernels.runtime._torch_hooks import is_compiling, new_key


class Fused:
    """A fused function. Call it as the function it was made from.

    ``out=`` takes the arrays to write results to.
    """

    def __init__(self, definition: Fusable, dtypes: object = None) -> None:
        self._definition = Definition(definition, dtypes)
        if not isinstance(definition, Graph | Operation):
            functools.update_wrapper(self, definition, updated=())
        self._made_from = definition, dtypes
        self._key = new_key(self)
        self._trace: Trace | None = None
        self._function: Any = None  # the run time's, for that trace
        self._functions: dict[object, Any] = {}  # those of all traces so far
        # A call with this many arguments and no keyword but `out` needs no binding.
        parameters = self._definition.parameters
        self._plain_count: int | None = len(parameters)
        if any(each.keyword_only or each.name == "out" for each in parameters):
            self._plain_count = None

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if keywords or len(arguments) != self._plain_count:
            definition = self._definition
            if definition.out_keyword != "out":
                if out is not None:  # It is the argument for a parameter of that name.
                    keywords["out"] = out
                out = keywords.pop(definition.out_keyword, None)
            arguments = bind(definition.name, definition.parameters, arguments, keywords)
        if is_compiling():
            return self._call_while_compiling(arguments, out)
        # Nearly always nothing is being traced, and the arguments need not be searched.
        if not being_traced or Value not in map(type, arguments):
            return self._launch(arguments, out)
        if out is not None:
            raise FusionError("out= cannot be used inside a fused function", "return the value")
        trace, outer = self._definition.trace, current_reads()
        if outer is not None:
            outer.include(trace.snapshot)
        results = replay(trace.graph, arguments)
        return results[0] if trace.result_count is None else results

    @property
    def __name__(self) -> str:
        return self._definition.name

    @__name__.setter
    def __name__(self, name: str) -> None:
        self._definition.name = name

    @property
    def __cuwheel_definition__(self) -> Definition:
        """The definition, for the code that builds a ``.fuse.py``. It is not public."""
        return self._definition

    @property
    def graph(self) -> Graph:
        """What the function computes, without dead or repeated work."""
        return self._definition.graph

    def source(self, *dtypes: object) -> str:
        """Return the CUDA for arrays of one dtype, or for one dtype for each parameter.

        The types ``float``, ``int`` and ``bool`` stand for numbers given at call time. It needs no
        GPU.
        """
        given = dtypes[0] if len(dtypes) == 1 else dtypes
        arguments = arguments_for(self.__name__, self._definition.parameters, given)
        unit = TranslationUnit()
        unit.add(self.__name__, self.graph, arguments)
        return unit.source

    def torch_operator(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Return the ``torch.library`` operator for arguments like these. It takes all of them."""
        bound = bind(self.__name__, self._definition.parameters, arguments, keywords)
        return self._current_function().torch_operator(*bound)

    def export(
        self,
        directory: str | os.PathLike[str],
        *,
        name: str,
        repo_id: str,
        dtypes: Sequence[object] | None = None,
        license: str = "unknown",
        archs: str | None = None,
        build: bool = False,
        force: bool = False,
    ) -> Path:
        """Write a Hugging Face Kernels project to ``directory/name``, as ``cuwheel export`` does.

        ``dtypes`` defaults to the decorator's, or else to float32, float16 and bfloat16.
        """
        from cuwheel._kernels.fusion.exported import exported_source
        from cuwheel._kernels.hub.export import export_project

        variants = (
            self._definition.variants_for(dtypes)
            or self._definition.declared_variants
            or self._definition.variants_for(("float32", "float16", "bfloat16"))
        )
        return export_project(
            exported_source(self.__name__, self.graph, variants),
            directory,
            name=name,
            repo_id=repo_id,
            license=license,
            archs=archs,
            build=build,
            force=force,
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name, as a function does, or else by what it was made from."""
        name = getattr(self, "__qualname__", self.__name__)
        try:
            is_named = pkgutil.resolve_name(f"{self.__module__}:{name}") is self
        except (AttributeError, ImportError, ValueError):
            is_named = False
        return name if is_named else (Fused, self._made_from)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Fused":
        """Copy the module or object that was fused, so that a model's copy follows its own."""
        definition, dtypes = self._made_from
        if not list(owners_of(definition)):
            return self
        return Fused(copy.deepcopy(definition, memo), dtypes)

    def __copy__(self) -> "Fused":
        return self

    def __repr__(self) -> str:
        parameters = ", ".join(each.name for each in self._definition.parameters)
        return f"<fused {self.__name__}({parameters})>"

    @functools.cached_property
    def _launch(self) -> Any:
        """The shortest way from a call's arguments and ``out`` to its launch."""
        function = self._current_function()
        if self._trace is not None and self._trace.snapshot:
            return self._call_current_function
        return function.launch if function.under_autocast is None else function.call

    def _call_while_compiling(self, arguments: tuple[Any, ...], out: Any) -> Any:
        """Make the call that ``torch.compile`` reads."""
        from cuwheel._kernels.fusion.compiling import call_uncompiled, prepare

        prepare(self._key)
        assert self._trace is not None
        if self._trace.snapshot.arrays:
            return call_uncompiled(self._key, arguments, out)
        # By reading the attributes, the compiler learns to compile again when one changes.
        if not self._trace.snapshot.values_hold():
            raise RuntimeError(
                f"{self._definition.name}() reads an attribute that the compiled code has set"
            )
        return self._function.call(arguments, out)

    def _call_current_function(self, arguments: tuple[Any, ...], out: Any) -> Any:
        return self._current_function().call(arguments, out)

    def _current_function(self) -> Any:
        """Return the run time's function for the attributes as they are now."""
        trace = self._definition.trace
        if trace is not self._trace:
            from cuwheel._kernels.fusion import jit

            made = jit.function(self._definition, trace)
            # After eval() and then train(), an equal earlier function has its kernels already.
            self._function = self._functions.setdefault((made.identity, trace.result_count), made)
            self._trace = trace
        return self._function


@overload
def fuse(function: Fusable, /, *, dtypes: Sequence[object] | None = None) -> Fused: ...
@overload
def fuse(*, dtypes: Sequence[object] | None = None) -> Callable[[Fusable], Fused]: ...
def fuse(
    function: Fusable | None = None, /, *, dtypes: Sequence[object] | None = None
) -> Fused | Callable[[Fusable], Fused]:
    """Turn an elementwise function, or a ``cuwheel.ops.Graph``, into GPU kernels.

    They are compiled when a call first brings their dtypes. ``dtypes`` lists those to compile
    ahead, in a ``_<stem>.fuse.py`` or an export: each entry is one dtype for all arrays, or a tuple
    of one for each parameter.
    """
    if function is None:
        return functools.partial(Fused, dtypes=dtypes)
    return Fused(function, dtypes)
