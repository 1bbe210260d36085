"""One source with real paths, and the flags for it: the host compiler's, nvcc's or hipcc's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._build.other_systems.adapted_flags import for_msvc, for_this_system
from cuwheel._build.other_systems.unlinked_stage import UnlinkedStage
from cuwheel._planner.compile import CXX_STANDARD, c_flags_of
from cuwheel._planner.device_code import LTO_FLAGS, arch_flags, compression_flags, is_relocatable
from cuwheel._planner.nvcc import refuse_arch_flags, standard_flag
from cuwheel._planner.nvcc_quoting import through_nvcc, without_expansion
from cuwheel._planner.target import SourceFile, Target, is_device_code
from cuwheel._planner.tools import python_options
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.toolchain import Toolchain

# CUB and Thrust need MSVC's standard preprocessor from CUDA 13.2 on, and PyTorch's headers many
# sections in one object.
_FOR_MSVC_UNDER_NVCC = ("/Zc:preprocessor", "/bigobj")
_HOST_OPTION = re.compile(r"(?:-Xcompiler|--compiler-options)(?:=(.*))?")
_KNOWN_TO_HIPCC = re.compile(r"-[DUIO].+|-std=.+|-g|-w")
# CUDA 13 keeps CCCL in a folder of its own, and conda's packages for Windows keep it deeper.
_BELOW_INCLUDE = (".", "cccl", "targets/x64", "targets/x64/cccl")


class Compile(NamedTuple):
    """One source file to compile."""

    path: str
    subject: str
    options: BuildOptions
    include_dirs: tuple[str, ...]

    @property
    def is_device_code(self) -> bool:
        """Whether nvcc or hipcc compiles it."""
        return self.path.endswith(".cu")


def compiles_of(target: Target, toolchain: Toolchain, stage: UnlinkedStage) -> list[Compile]:
    """Describe a target's own sources."""
    compiles = []
    for source in target.sources:
        options = (source.options or target.options).extended(python_options(toolchain, stage))
        folders: list[str] = []
        for name in options.include_dirs:
            folders += stage.folders(name)
        if toolchain.toolkit:
            for top in toolchain.toolkit.include_dirs:
                folders += [str(top / below) for below in _BELOW_INCLUDE]
        existing = tuple(folder for folder in dict.fromkeys(folders) if os.path.isdir(folder))
        path = _with_fitting_ending(source, options, stage)
        compiles.append(Compile(path, source.subject, options, existing))
    return compiles


def _with_fitting_ending(source: SourceFile, options: BuildOptions, stage: UnlinkedStage) -> str:
    """Return the source, or a file that includes it: setuptools and PyTorch go by the ending."""
    is_cuda = is_device_code(source.name, options)
    if is_cuda == source.name.endswith(".cu"):
        return stage.path(source.name)
    return stage.path(stage.including(source.name, ".cu" if is_cuda else ".cpp"))


def macro_flags(options: BuildOptions) -> list[str]:
    """Return a ``-D`` for each macro. Of two definitions of one, the later wins."""
    latest = {define.partition("=")[0]: define for define in options.defines}
    return [f"-D{define}" for define in latest.values()]


def host_flags(job: Compile, stage: UnlinkedStage, standard: str = CXX_STANDARD) -> list[str]:
    """Return the flags of a C or C++ file, without its macros and include path."""
    given = [f"-std={standard}", *job.options.cxx_flags]
    if job.path.endswith(".c"):
        given = c_flags_of(job.options)
    if job.options.keeps_asserts:
        given.append("-UNDEBUG")
    return for_this_system(stage.with_real_paths(flag) for flag in given)


def nvcc_flags(job: Compile, toolchain: Toolchain, stage: UnlinkedStage) -> list[str]:
    """Return the flags that a ``.cu`` file's settings give, without its include path."""
    options = job.options
    refuse_arch_flags(options)
    given = [stage.with_real_paths(flag) for flag in options.cxx_flags]
    host = [flag for flag in given if not flag.startswith(("-std=", "/std:", "-std:", "-flto"))]
    if not options.keeps_asserts:
        host.append("-DNDEBUG")
    flags = ["-Wno-deprecated-gpu-targets", *arch_flags(toolchain, options)]
    flags += compression_flags(toolchain, options.nvcc_flags)
    if is_relocatable(options):
        flags.append("-rdc=true")
    if os.name == "nt":
        host = [*_FOR_MSVC_UNDER_NVCC, *for_msvc(host), *macro_flags(options)]
        flags += [for_nvcc_exe(flag) for flag in host]
    else:
        flags += through_nvcc([*host, *macro_flags(options)])
    return flags + [flag for flag in own_nvcc_flags(options, stage) if flag not in LTO_FLAGS]


def own_nvcc_flags(options: BuildOptions, stage: UnlinkedStage) -> list[str]:
    """Return the ``nvcc-flags``. On Windows, those for the host compiler are adapted to MSVC."""
    words = (stage.with_real_paths(flag) for flag in options.nvcc_flags)
    if os.name != "nt":
        return list(without_expansion(words))
    flags: list[str] = []
    for word in words:
        found = _HOST_OPTION.fullmatch(word)
        if found:
            value = found[1] or next(words, "")  # After a bare option, the value is the next word.
            for flag in for_msvc(re.split("[, ]", value)):
                flags.append(for_nvcc_exe(flag))
        else:
            flags.append(word)
    return flags


def hipcc_flags(job: Compile, stage: UnlinkedStage) -> list[str]:
    """Return a ``.cu`` file's flags under ROCm. hipcc refuses most of nvcc's, so they stay out."""
    flags = [flag for flag in job.options.cxx_flags if not flag.startswith("-flto")]
    words = iter(job.options.nvcc_flags)
    for word in words:
        if word in ("-D", "-U", "-I"):
            word += next(words, "")
        elif word.startswith("-X") and "=" not in word:
            next(words, None)  # It is for one of nvcc's own programs.
        if _KNOWN_TO_HIPCC.fullmatch(word):
            flags.append(word)
    return [stage.with_real_paths(flag) for flag in flags]


def nvcc_command(
    job: Compile, output: str, toolchain: Toolchain, stage: UnlinkedStage
) -> list[str]:
    """Return the command that compiles a ``.cu`` file."""
    command = nvcc_start(toolchain)
    as_for_gcc = [re.sub("^[-/]std:", "-std=", flag) for flag in job.options.cxx_flags]
    command += standard_flag(as_for_gcc, job.options.nvcc_flags)
    command += [for_nvcc_exe(f"-I{folder}") for folder in job.include_dirs]
    return [*command, *nvcc_flags(job, toolchain, stage), "-c", job.path, "-o", output]


def nvcc_start(toolchain: Toolchain) -> list[str]:
    """Return the first words of a command for nvcc."""
    nvcc = str(toolchain.require_toolkit().nvcc)
    if os.name != "nt":
        return [nvcc, f"-ccbin={toolchain.cuda_host.path}", "-Xcompiler=-fPIC,-O2"]
    # It takes the cl.exe on PATH, and must not set up Visual Studio's variables a second time.
    # /MD is the C runtime that Python has.
    return [nvcc, "--use-local-env", "-Xcompiler=/MD,/O2,/EHsc"]


def shortened(command: Sequence[str], file: Path) -> list[str]:
    """Return a command for nvcc that Windows can start, with most of it in a file if need be."""
    length = sum(len(word) + 3 for word in command)  # Each with a space and two quotation marks.
    if os.name != "nt" or length < 24000:
        return list(command)
    # Within that file, nvcc has no way to say a quotation mark that is not escaped.
    staying = [word for word in command[1:] if re.search(r'(?<!\\)"', word)]
    moved = [f'"{word}"' for word in command[1:] if word not in staying]
    file.write_text("\n".join(moved), "mbcs")
    return [command[0], f'--options-file="{file.as_posix()}"', *staying]


def for_nvcc_exe(flag: str) -> str:
    """Spell a flag of the host compiler's for nvcc, which splits each value at its commas."""
    if flag.startswith(("-D", "-U")):
        return re.sub(r'[\\,"]', r"\\\g<0>", flag)
    if flag.startswith("-I"):
        folder = Path(flag[2:]).as_posix()
        return f'-I"{folder}"' if "," in folder else f"-I{folder}"
    return f'-Xcompiler="{flag}"' if re.search("[ ,]", flag) else f"-Xcompiler={flag}"
