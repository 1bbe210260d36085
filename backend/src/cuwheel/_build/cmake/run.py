"""Configure, build and install one CMake core."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cuwheel._build.cmake.arguments import PREFIX, CMakeCall
from cuwheel._build.cmake.reads import CMakeReads
from cuwheel._console.messages import chatter, say, warn
from cuwheel._console.progress import working
from cuwheel._project.causes import listing
from cuwheel._project.cmake_cores import CMakeCore
from cuwheel._settings.platforms import this_platform
from cuwheel._settings.tables import nearest
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._wheelfile.merged_package import major_name
from cuwheel.errors import CompileError, ProjectError

_API = ".cmake/api/v1"
_LIBRARY_TYPES = ("SHARED_LIBRARY", "STATIC_LIBRARY", "MODULE_LIBRARY")
_PROGRESS = re.compile(r"\[(?P<done>\d+)/(?P<total>\d+)\] ")
_FIRST_ERROR = re.compile(r"^(?:FAILED: |CMake Error|ninja: error)", re.M)
_INSTALLS_A_TARGET = re.compile(
    rb" TYPE (?:EXECUTABLE|MODULE|SHARED_LIBRARY|STATIC_LIBRARY) (?!OPT)"
)
_UNUSED = re.compile(r"variables were not used by the project:\n\n((?:    .*\n)+)")
_OPTION = re.compile(r"^(\w+):(?:BOOL|STRING|PATH|FILEPATH)=", re.M)
_TRACE = "trace.json"
_LINES_SHOWN = 60


class CMakeError(CompileError):
    """CMake or ninja failed. The message holds the part of the log that says why."""


class CMakeRun:
    """The runs of CMake in one build folder."""

    def __init__(self, core: CMakeCore, call: CMakeCall, folder: Path, label: str) -> None:
        self._core = core
        self._title = f"{label}: cmake {core.name}" if label else f"cmake {core.name}"
        self._call = call
        self._folder = folder
        self._targets: dict[str, Any] = {}

    def configure(self, defines: Mapping[str, str]) -> None:
        """Write ninja's files anew, and read which targets there are."""
        folder, core = self._folder, self._core
        # CMake's cache would keep a variable that was once set, and an option's old default.
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        shutil.rmtree(folder / _API, ignore_errors=True)
        (folder / _API / "query").mkdir(parents=True)
        for question in ("codemodel-v2", "cmakeFiles-v1"):
            (folder / _API / "query" / question).touch()
        command = ["-S", str(core.root / core.source), "-B", str(folder), "-G", "Ninja"]
        command += [f"-D{name}={value}" for name, value in defines.items()]
        command += ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={_TRACE}"]
        log = self._cmake("configure", command)
        chatter(log)
        self._warn_of_misspelt_defines(log)

        (configuration,) = self._reply("codemodel-v2-*.json")["configurations"]
        for entry in configuration["targets"]:
            self._targets[entry["name"]] = self._reply(entry["jsonFile"])
        for name in core.table.targets:
            if name not in self._targets and name != "all":
                raise ProjectError(
                    f"{core.key}.targets: CMake has no target {name}", self._why_no_target(name)
                )

    def _why_no_target(self, name: str) -> str:
        known = f"there are {listing(sorted(self._targets), most=12)}"
        if self._call.hides_cuda:
            tables = [f"[tool.cuwheel.{each}.cmake.{self._core.name}]" for each in ("cu12", "cu13")]
            return (
                f"this is the build without CUDA, in which {known}; name a target that needs CUDA "
                f"under {' and '.join(tables)}"
            )
        guess = nearest(name, self._targets)
        return f"did you mean {guess}?" if guess else known

    def _warn_of_misspelt_defines(self, log: str) -> None:
        """A define may be unused in this build alone, so name only one that is like an option."""
        found = _UNUSED.search(log)
        unused = found[1].split() if found else []
        own = {name.partition(":")[0] for name in self._core.table.defines}
        cache = (self._folder / "CMakeCache.txt").read_text("utf-8", "replace")
        for name in sorted(own.intersection(unused)):
            guess = nearest(name, set(_OPTION.findall(cache)) - {name}, likeness=0.85)
            if guess:
                warn(f"{self._core.key}.defines: CMake does not use {name}; did you mean {guess}?")

    def build(self, jobs: int) -> None:
        """Build the table's targets, or all."""
        command = ["--build", str(self._folder), "--parallel", str(jobs)]
        command += ["--target", *(self._core.table.targets or ["all"])]
        output = self._cmake("build", command)
        warnings = [line for line in output.splitlines() if not line.startswith("ninja: ")]
        if warnings:
            say("\n".join(warnings))

    def install(self, destination: Path) -> None:
        """Fill an empty folder with what it installs, and with the libraries that have no rule."""
        if self._core.table.targets:  # The install would stop at a target that was not built.
            for script in self._folder.rglob("cmake_install.cmake"):
                script.write_bytes(_INSTALLS_A_TARGET.sub(rb"\g<0>OPTIONAL ", script.read_bytes()))
        command = ["--install", str(self._folder), "--prefix", f"/{PREFIX}"]
        chatter(self._cmake("install", command, DESTDIR=str(destination)))
        folder = destination / PREFIX / "lib"
        folder.mkdir(parents=True, exist_ok=True)
        for file in self._uninstalled_libraries():
            shutil.copyfile(file, folder / file.name)
        clear_dates(destination)

    def files_read(self) -> set[str]:
        """List the sources, headers, libraries and CMake files that lie outside its own folder."""
        source = self._core.root / self._core.source
        paths = set()
        for entry in self._reply("cmakeFiles-v1-*.json")["inputs"]:
            if not entry.get("isCMake"):
                paths.add(source / entry["path"])
        for line in self._ninja("deps").splitlines():
            if line.startswith("    "):
                paths.add(self._folder / line.strip())
        inputs = self._ninja("inputs", *(self._core.table.targets or ["all"]))
        for name in shlex.split(inputs, posix=os.name != "nt"):
            paths.add(self._folder / name.strip('"'))
        names = {os.path.normpath(path) for path in paths}
        return {name for name in names if not Path(name).is_relative_to(self._folder)}

    def own_reads(self) -> CMakeReads:
        """List what CMake's own commands have read or installed, after a run that has succeeded."""
        source = self._core.root / self._core.source
        reads = CMakeReads(self._core.root)
        reads.add_trace(self._folder / _TRACE, source)
        (self._folder / _TRACE).unlink()
        (configuration,) = self._reply("codemodel-v2-*.json")["configurations"]
        for directory in configuration["directories"]:
            for rule in self._reply(directory["jsonFile"])["installers"]:
                if rule["type"] not in ("file", "directory"):
                    continue
                for path in rule["paths"]:
                    name = path if isinstance(path, str) else path["from"]
                    reads.add_copied(os.path.normpath(source / name))
        return reads

    def _uninstalled_libraries(self) -> Iterator[Path]:
        """Yield the named targets that have no install rule, and the shared ones that they need."""
        libraries = {}
        for target in self._targets.values():
            if target["type"] in _LIBRARY_TYPES:
                libraries[target["id"]] = target
        installed = [target for target in libraries.values() if "install" in target]
        named = [each for each in libraries.values() if each["name"] in self._core.table.targets]
        wanted = named + installed
        if not wanted:
            wanted = list(libraries.values())
        for target in wanted:  # The list grows.
            for dependency in target.get("dependencies", ()):
                other = libraries.get(dependency["id"])
                if other and other["type"] == "SHARED_LIBRARY" and other not in wanted:
                    wanted.append(other)
            for artifact in target["artifacts"][:2]:  # A DLL has its import library.
                file = self._folder / artifact["path"]
                if "install" not in target and file.exists():
                    yield file

    def _reply(self, pattern: str) -> Any:
        file = next((self._folder / _API / "reply").glob(pattern))
        return json.loads(file.read_bytes())

    def _ninja(self, *tool: str) -> str:
        command = [self._call.ninja, "-t", *tool]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, check=False)
        return os.fsdecode(done.stdout)

    def _cmake(self, action: str, arguments: Sequence[str], **more: str) -> str:
        """Run CMake and show ninja's progress. Return all else that it printed."""
        core = self._core
        lines = []
        variables = {**self._call.variables, "NINJA_STATUS": "[%f/%t] ", **more}
        with (
            working(f"{self._title}: {action}", unit="steps") as progress,
            subprocess.Popen(
                [self._call.cmake, *arguments],
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="backslashreplace",
            ) as process,
            contextlib.ExitStack() as on_error,
        ):
            on_error.callback(process.terminate)
            for line in process.stdout or ():
                count = _PROGRESS.match(line)
                if count:
                    progress.done, progress.total = int(count["done"]), int(count["total"])
                    say(f"{count[0]}{self._title}: {line[count.end() :].rstrip()}")
                else:
                    lines.append(line)
            on_error.pop_all()
        output = "".join(lines)
        if process.returncode:
            raise CMakeError(f"{core.key}: CMake could not {action} it:\n{_the_cause(output)}")
        return output


def cmake_label(core: CMakeCore, toolchain: Toolchain) -> str:
    """Return the words before its steps: another machine than this one, and the CUDA major."""
    words = []
    if toolchain.machine != this_platform().machine:
        words.append(toolchain.machine)
    if toolchain.toolkit and core.uses_cuda:
        words.append(major_name(toolchain.toolkit.major))
    return "-".join(words)


def _the_cause(output: str) -> str:
    """Return a log from shortly before its first error on; of a long one, both ends."""
    lines = output.rstrip().splitlines()
    first_error = _FIRST_ERROR.search(output)
    if first_error:
        line_number = output.count("\n", 0, first_error.start())
        lines = lines[max(0, line_number - 5) :]
    else:
        lines = lines[-_LINES_SHOWN:]
    if len(lines) > 2 * _LINES_SHOWN:
        left_out = f"... {len(lines) - 2 * _LINES_SHOWN} lines ..."
        lines = [*lines[:_LINES_SHOWN], left_out, *lines[-_LINES_SHOWN:]]
    return "\n".join(f"  {line}" for line in lines)
