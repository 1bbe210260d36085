"""``pkg-stubs``: type checkers read it in place of the selector, which they cannot follow."""

from collections.abc import Sequence

from cuwheel._wheels.half import Half
from cuwheel._wheels.output import Packed, Spool

_REPORT = b"\n__cuda_major__: int\n__cuda_reason__: str\n"


def stub_files(package: str, halves: Sequence[Half], spool: Spool) -> dict[str, Packed]:
    """Nothing for an untyped package, or one that brings its own stubs.

    Sources keep their ``.py`` ending. As ``.pyi`` they would stop re-exporting what they import.
    """
    top, slash, below = package.partition("/")
    folder = f"{top}-stubs{slash}{below}"
    prefix = f"{package}/"
    paths = [path for half in halves for path in half.site]
    typed = any(path.startswith(prefix) and path.endswith("/py.typed") for path in paths)
    if not typed or any(path.startswith(f"{folder}/") for path in paths):
        return {}

    # The newest build speaks for a module that several have.
    modules: dict[str, tuple[Half, str]] = {}
    for half in halves:
        for ending in (".py", ".pyi"):
            for path in half.site:
                if path.startswith(prefix) and path.endswith(ending):
                    modules[path.removesuffix(ending)] = half, path
    files = {}
    for module, (half, path) in modules.items():
        is_root = module == f"{prefix}__init__"
        file = spool.pack([half.read(path), _REPORT]) if is_root else half.site[path]
        files[f"{folder}/{path.removeprefix(prefix)}"] = file
    return files
