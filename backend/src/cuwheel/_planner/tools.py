"""A toolchain as steps see it: linked into the stage."""

import os
import shutil
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.store import digest_of
from cuwheel._planner.compiler_prefix import CompilerPrefix
from cuwheel._planner.system_headers import SystemHeaders
from cuwheel._settings.flag_paths import PathRole, paths_with_role, with_paths_replaced
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.toolchain import Toolchain

_CUDA_HEADERS = f"{WORK_DIR}/cuda-"
_CUDA_HEADER_NAMES = ("/cuda.h", "/cuda_runtime_api.h", "/driver_types.h", "/vector_types.h")
_WITHHELD = (
    # These are folded into nvcc's command.
    *("NVCC_APPEND_FLAGS", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS"),
    # These would make a compiler write elsewhere, or put this machine's folders into a binary.
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "LD_RUN_PATH", "TEMP", "TMP", "TMPDIR"),
    # These differ from one shell to the next, and a step that read one would run again.
    *("_", "COLUMNS", "LINES", "MAKEFLAGS", "MAKELEVEL", "MFLAGS", "OLDPWD", "SHLVL", "TERM"),
)
_FORCED_VARIABLES = {
    # Compilers take $PWD for the folder in debug information. This one is the same anywhere.
    "PWD": "/proc/self/cwd",
    # Otherwise libc would read a locale's files, unseen, and hints would miss their messages.
    "LC_ALL": "C",
    # Behind a wrapper script, ccache would answer from a cache of its own.
    "CCACHE_DISABLE": "1",
}


def reads_cuda(headers: Iterable[str]) -> bool:
    """Whether any of these headers is the toolkit's.

    gcc ignores a link to one of its own system folders, and names the headers by that folder.
    """
    for name in headers:
        if name.startswith(_CUDA_HEADERS):
            return True
        if name.startswith("/") and name.endswith(_CUDA_HEADER_NAMES):
            return True
    return False


def python_options(toolchain: Toolchain, stage: Stage) -> BuildOptions:
    """Return the options that put Python's headers on the include path."""
    folders = toolchain.python.include_dirs
    names = [stage.mount(f"python{i or ''}", folder) for i, folder in enumerate(folders)]
    return BuildOptions(include_dirs=tuple(names), system_include_dirs=tuple(names))


class Tools:
    """Each tool is linked into the stage when a step first needs it."""

    def __init__(self, toolchain: Toolchain, stage: Stage) -> None:
        self.toolchain = toolchain
        self.stage = stage
        self.prefix = CompilerPrefix(toolchain)
        self._system_headers: dict[str, SystemHeaders] = {}
        self._entries = cache(self._list_entries)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that every step gets."""
        variables = self.toolchain.environment.items()
        passed = {name: value for name, value in variables if name not in _WITHHELD}
        return passed | _FORCED_VARIABLES

    @property
    def native_compilers(self) -> list[str]:
        """The compilers that may build a library for this very machine, likeliest first."""
        chosen = (self.toolchain.cc.found, self.toolchain.cxx.found)
        paths = (shutil.which("cc", path=os.defpath), *chosen)
        return [path for path in paths if isinstance(path, str)]

    @cached_property
    def nvcc(self) -> str:
        """nvcc's name in the stage."""
        toolkit = self.toolchain.require_toolkit()
        toolkit.check_headers()
        return self.stage.mount("cuda", toolkit.root) + "/bin/nvcc"

    @cached_property
    def cuda_include_dirs(self) -> tuple[str, ...]:
        """The same names for every toolkit, so that majors share the steps that read none."""
        toolkit = self.toolchain.toolkit
        folders = {}
        if toolkit:
            folders = {"include": toolkit.include_dir, "cccl": toolkit.include_dir / "cccl"}
        for name in ("include", "cccl", "parts"):
            if name in folders and folders[name].is_dir():
                self.stage.mount(f"cuda-{name}", folders[name])
            else:  # A compiler asks whether each folder exists, and must always hear the same.
                os.makedirs(self.stage.path(_CUDA_HEADERS + name), exist_ok=True)
        if toolkit:
            present = set(os.listdir(toolkit.include_dir))
            for part in toolkit.pypi_parts:
                for entry in part.glob("include/*"):
                    if entry.name not in present:
                        present.add(entry.name)
                        self.stage.mount(f"cuda-parts/{entry.name}", entry)
        return tuple(_CUDA_HEADERS + name for name in ("include", "cccl", "parts"))

    def cuda_libraries(self, options: BuildOptions) -> str:
        """Return a folder in which each library has the unversioned name that linkers look for."""
        for name in (*options.libraries, "cudart", "cudart_static", "cudadevrt"):
            path = self.toolchain.require_toolkit().library(name)
            if path:
                suffix = ".a" if path.suffix == ".a" else ".so"
                self.stage.mount(f"cuda-libraries/lib{name}{suffix}", path)
            elif name == "culibos":  # CUDA 12's static libraries need it, and 13's do without.
                self.stage.write("cuda-libraries/libculibos.a", b"!<arch>\n")
        return f"{WORK_DIR}/cuda-libraries"

    def include_flags(self, compiler: HostCompiler, options: BuildOptions) -> list[str]:
        """Return the flags that make a target's include path, with the toolkit's headers last."""
        if compiler.path not in self._system_headers:
            headers = SystemHeaders(compiler, self.toolchain.environment, self.stage)
            self._system_headers[compiler.path] = headers
        folders = [self.stage.name_of(folder) for folder in options.include_dirs]
        of_packages = [self.stage.name_of(folder) for folder in options.package_dirs]
        # Without the folders that are not there, targets that share a source can share its object.
        unique = []
        for folder in dict.fromkeys([*folders, *self.cuda_include_dirs]):
            if folder.startswith(WORK_DIR) or os.path.isdir(self.stage.path(folder)):
                unique.append(folder)
        flags = self._system_headers[compiler.path].include_flags(unique, of_packages)
        return self._with_system_folders(flags, compiler, options)

    def _with_system_folders(
        self, flags: list[str], compiler: HostCompiler, options: BuildOptions
    ) -> list[str]:
        """Turn ``-I`` into ``-isystem`` for others' headers, wherever that changes no search.

        A compiler looks into every ``-I`` folder first, wherever it stands.
        """
        wanted = {self.stage.name_of(folder) for folder in options.system_include_dirs}
        wanted -= set(compiler.include_dirs)  # Moving one of its own breaks #include_next.
        given = [*options.cxx_flags, *options.c_flags, *options.nvcc_flags]
        for variable in ("CPPFLAGS", "CFLAGS", "CXXFLAGS"):
            given += self.toolchain.flags_in(variable)
        given = [flag for flag in given if not flag.startswith("-isystem")]
        # The folders that a folder would fall behind by becoming -isystem.
        later = paths_with_role(given, PathRole.HEADER_FOLDER)
        for folder in self.toolchain.environment.get("CPATH", "").split(os.pathsep):
            if folder:
                later.append(folder)
        changed = []
        for flag in reversed(flags):
            folder = flag.removeprefix("-I")
            if folder in wanted and not self._shares_a_name(folder, later):
                changed.append(f"-isystem{folder}")
                continue
            changed.append(flag)
            if flag.startswith("-I"):
                later.append(folder)
        return changed[::-1]

    def _shares_a_name(self, folder: str, others: Sequence[str]) -> bool:
        return any(self._entries(folder) & self._entries(other) for other in others)

    def _list_entries(self, folder: str) -> frozenset[str]:
        try:
            return frozenset(os.listdir(self.stage.path(folder)))
        except OSError:
            return frozenset()

    def link_flags(self, options: BuildOptions) -> list[str]:
        """Return the flags that the user gave for the link alone."""
        folders = [f"-L{self.stage.name_of(folder)}" for folder in options.library_dirs]
        return self.staged([*self.toolchain.flags_in("LDFLAGS"), *folders, *options.link_flags])

    def response_file(self, objects: Sequence[str]) -> str:
        """Write objects' names into a file, since a command for nvcc's shell ends at 128 KiB."""
        content = os.fsencode("\n".join(objects))
        return self.stage.write(f"objects/list-{digest_of(content)[:16]}", content)

    def staged(self, flags: Sequence[str]) -> list[str]:
        """Return the user's flags, having made sure that the stage shows what ``..`` leads to."""

        def in_stage(path: str) -> str:
            return self.stage.name_of(path) if path.startswith("../") else path

        return with_paths_replaced(flags, in_stage)
