"""Stand between a project's own build script and gcc or nvcc. It is run as a script.

    tool_wrapper.py REFUSAL_FILE TREE GCC_HOME PROGRAM [ARGUMENT...]

It refuses a flag that would tie the release to this machine, and keeps this machine's folders out
of the binaries. It runs for every compile, so it imports only the standard library.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable

_THIS_PROCESSOR = re.compile(r"-m(?:arch|cpu)=native")
_THIS_GPU = re.compile(r"(?<![\w-])(?:-arch|--gpu-architecture)[= ]native")
_FILE_OF_FLAGS = re.compile(r"(?:@|(?:-optf|--options-file)[= ])([^\s,'\"]+)")
_LINE_INFO = re.compile(r"(?<!\S)(?:-G|-lineinfo|--device-debug|--generate-line-info)(?!\S)")
_INCLUDE_OPTION = re.compile(r"-I|-isystem|-iquote|-idirafter")
_LINE_MARKER = re.compile(rb'^(# \d+ ")(/[^"]*)', re.MULTILINE)
_SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".S", ".s")
_WRITES_LINE_INFO = "_CUWHEEL_LINE_INFO"
_FIRST_DESCRIPTOR = 200  # Far above those that make or a shell has open.


def all_flags(words: Iterable[str], folder: str) -> str:
    """Join a command's words with the text of each file of flags that they lead to."""
    texts, seen = [" ".join(words)], set()
    for text in texts:  # It grows, since such a file may name another.
        for name in _FILE_OF_FLAGS.findall(text):
            path = os.path.join(folder, name)
            if path not in seen and os.path.isfile(path):
                seen.add(path)
                with open(path, encoding="utf-8", errors="replace") as file:
                    texts.append(file.read())
    return " ".join(texts)


def tie_to_this_machine(flags: str) -> str:
    """Say how one of the flags would tie a release to this machine, if one would."""
    for pattern, part in ((_THIS_PROCESSOR, "processor"), (_THIS_GPU, "GPU")):
        found = pattern.search(flags)
        if found:
            return f"{found[0]} would tie the release to this machine's {part}"
    return ""


def neutral_names(arguments: list[str], tree: str, gcc_home: str) -> dict[str, str]:
    """Return a name for each folder that gcc may find a file in, with outer folders first."""
    names = {}
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option = _INCLUDE_OPTION.match(argument)
        if option:
            folder = argument[option.end() :]
        elif _INCLUDE_OPTION.fullmatch(previous):
            folder = argument
        elif argument.endswith(_SOURCE_ENDINGS):
            folder = os.path.dirname(argument)
        else:
            continue
        folder = folder.rstrip("/")
        if os.path.isabs(folder) and not f"{folder}/".startswith(f"{tree}/"):
            names[folder] = ".cuwheel/outside"
    names[tree] = "."
    names[gcc_home] = ".cuwheel/gcc"
    return dict(sorted(names.items()))


def rename_in_line_markers(path: str, names: dict[str, str]) -> None:
    """Rename folders in the preprocessor's output, from which nvcc takes its line information."""

    def renamed(marker: re.Match[bytes]) -> bytes:
        file = os.fsdecode(marker[2])
        for folder in reversed(names):
            if file.startswith(f"{folder}/"):
                return marker[1] + os.fsencode(names[folder] + file.removeprefix(folder))
        return marker[0]

    with open(path, "rb") as source:
        text = source.read()
    with open(path, "wb") as output:
        output.write(_LINE_MARKER.sub(renamed, text))


def with_neutral_source(arguments: list[str]) -> list[str]:
    """Return nvcc's arguments with another path to the source, which it records as it is given.

    That path leads through an open descriptor of the source's folder.
    """
    sources = [argument for argument in arguments if argument.endswith(".cu")]
    changed = list(arguments)
    for number, source in enumerate(sources, start=_FIRST_DESCRIPTOR):
        if os.path.isabs(source) and os.path.isfile(source):
            folder, name = os.path.split(source)
            os.dup2(os.open(folder, os.O_RDONLY), number)
            changed[arguments.index(source)] = f"/proc/self/fd/{number}/{name}"
    return changed


def run_gcc(program: str, arguments: list[str], names: dict[str, str]) -> int:
    """Run gcc so that it writes the neutral names."""
    # Without the first two, gcc would follow links to folders that have no such name.
    command = [program, "-no-canonical-prefixes", "-fno-canonical-system-headers"]
    command += [f"-ffile-prefix-map={folder}={name}" for folder, name in names.items()]
    # A release is portable without, and a process must keep one C++ runtime.
    command += [argument for argument in arguments if argument != "-static-libstdc++"]
    if not (_WRITES_LINE_INFO in os.environ and "-E" in arguments and "-o" in arguments):
        os.execv(program, command)
    status = subprocess.call(command, close_fds=False)
    if status == 0:
        rename_in_line_markers(arguments[arguments.index("-o") + 1], names)
    return status


def main() -> int:
    """Check the command, and run it."""
    refusal_file, tree, gcc_home, program, *arguments = sys.argv[1:]
    is_nvcc = os.path.basename(program) == "nvcc"
    words = list(arguments)
    if is_nvcc:
        words += [os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")]
    flags = all_flags(words, os.curdir)
    fault = tie_to_this_machine(flags)
    if fault:
        with open(refusal_file, "w", encoding="utf-8") as file:
            file.write(fault)
        print(f"cuwheel: error: {fault}\nhint: remove it from the build script", file=sys.stderr)
        return 1
    # Compilers take $PWD for the current folder's name. This one is the same anywhere.
    os.environ["PWD"] = "/proc/self/cwd"
    if is_nvcc:
        if _LINE_INFO.search(flags):
            os.environ[_WRITES_LINE_INFO] = "1"
            arguments = with_neutral_source(arguments)
        if "-c" in arguments:  # Or the object names a working file, with nvcc's process id.
            arguments.append("--objdir-as-tempdir")
        os.execv(program, [program, *arguments])
    return run_gcc(program, arguments, neutral_names(arguments, tree, gcc_home))


if __name__ == "__main__":
    sys.exit(main())
