"""Stand-ins for cl.exe, link.exe and their kin, which call MinGW. forward.c starts this file.

They refuse a flag that they do not know, and a CRT other than Python's. nvcc cannot read MinGW's
headers, and CMake would know it for gcc. So their files, which lack Python's headers or have
nvcc's macros, get clang in MSVC's dialect and the few declarations of `crt.h`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
MINGW = "x86_64-w64-mingw32-"
CLANG = ["clang", "--target=x86_64-w64-windows-gnu"]
FOR_CL = {
    r"[DU].+": r"-\g<0>",
    r"std:c(\+\+)?(\d\d)": r"-std=gnu\1\2",
    r"O[12d]|RTC1|Ob\d|GL|GR|Gd|FS|Z[7i]|Fd.*|EHsc|MD|W\d|wd\d+|bigobj|utf-8|Zc:.+": "",
    r"c|E|nologo|T[CP]|showIncludes": "",
}
FOR_LINK = r"nologo|ltcg|incremental(?::no)?|manifest(?:uac|file)?(?::.*)?|machine:x64|debug"
FOR_LINK += r"|pdb:.*|version:.*|subsystem:console"
FOR_LINK += r"|shared"  # CMake gives this for a CUDA library, and link.exe only warns of it.


def unix(path):
    """Return the name that this machine has for a path of Wine's."""
    path = path.replace("\\", "/")
    if path[1:2] == ":":
        return f"{os.environ['WINEPREFIX']}/dosdevices/{path[:2].lower()}/{path[2:]}"
    return path


def split(line):
    """Split a line of a response file, by Microsoft's rules."""
    words = []
    for word in re.findall(r'(?:\\\\|\\"|"(?:\\\\|\\"|[^"])*"|[^\s"])+', line):
        pieces = re.split(r'(\\*)"', word)
        for index in range(1, len(pieces), 2):
            pairs, is_escaped = divmod(len(pieces[index]), 2)
            pieces[index] = "\\" * pairs + '"' * is_escaped
        words.append("".join(pieces))
    return words


def expanded(arguments):
    words = []
    for word in arguments:
        if not word.startswith("@"):
            words.append(word)
            continue
        data = Path(unix(word[1:])).read_bytes()
        # With no byte order mark, MSVC takes the system's code page.
        encoding = {b"\xff\xfe": "utf-16", b"\xef\xbb": "utf-8-sig"}.get(data[:2], "cp1252")
        for line in data.decode(encoding).splitlines():
            words += split(line)
    return words


def cl(arguments, variables):
    if "-link" in arguments:  # nvcc has it link a program, for CMake to learn from.
        objects = [word for word in arguments if word.endswith(".obj")]
        rest = arguments[arguments.index("-link") + 1 : -1]
        return link([*objects, *rest, "/OUT:a.exe"], variables)
    version = variables.get("STANDIN_MSC_VER", "1944")
    if not {"/nologo", "-nologo"} & set(arguments):  # nvcc learns the machine from this line.
        name = "Microsoft (R) C/C++ Optimizing Compiler"
        print(f"{name} Version {version[:2]}.{version[2:]}.35207 for x64", file=sys.stderr)
    flags, source, options = [], None, set()
    words = iter(arguments)
    for word in words:
        option = word[1:] if word[0] in "-/" else ""
        if option in ("I", "D", "FI"):
            option += next(words)
        options.add(option)
        if not option or option[:2] in ("Tp", "Tc"):
            source = unix(option[2:] or word)
        elif option[0] == "I":
            flags += ["-I", unix(option[1:])]
        elif option[:2] == "FI":
            flags += ["-include", unix(option[2:])]
        elif option[:2] == "Fo":
            flags += ["-o", unix(option[2:])]
        elif re.fullmatch(r'D\w+="C:.+"', option):  # nvcc names a file to include.
            macro, path, _ = option.split('"')
            flags.append(f'-{macro}"{unix(path)}"')
        else:
            flags += translated(option)
    if source is None:
        return 0
    if "c" in options and "MD" not in options and "CompilerId" not in os.getcwd():
        sys.exit("cl: without /MD, this object would have another CRT than Python")
    is_c = source.endswith(".c") and "TP" not in options and f"Tp{source}" not in options
    ending = ["-E" if "E" in options else "-c", "-x", "c" if is_c else "c++", source]
    has_python = any(Path(flag, "Python.h").is_file() for flag in flags if flag[0] == "/")
    if has_python and not any(option.startswith("D__CUDA_ARCH_LIST__") for option in options):
        headers = unix(variables.get("STANDIN_VISUAL_STUDIO", "") + "/VC/include")
        others = [Path(HERE, "none") if flag == headers else flag for flag in flags]
        status = run([f"{MINGW}g++", *others, *ending])
        if not status:  # CMake reads only an object whose header has no flags, as MSVC's.
            with open(flags[flags.index("-o") + 1], "r+b") as written:
                written.seek(18)
                written.write(bytes(2))
        return status
    dialect = [
        "-fms-extensions",
        "-ferror-limit=3",
        "-nostdinc",
        "-isystem",
        unix(variables["INCLUDE"]),
        "-w",
    ]
    dialect.append("-fkeep-static-consts")  # nvlink reads one to learn an object's name.
    dialect += ["-undef", "-D_WIN32", "-D_WIN64", "-D_M_X64=100", "-D_M_AMD64=100"]
    dialect += [f"-D_MSC_VER={version}", f"-D_MSC_FULL_VER={version}35207", "-D_MSVC_LANG=201703L"]
    return run([*CLANG, *dialect, *flags, *ending])


def translated(option):
    for pattern, spelling in FOR_CL.items():
        found = re.fullmatch(pattern, option, re.S)
        if found:
            return [found.expand(spelling)] if spelling else []
    sys.exit(f"cl: the stand-in does not know /{option}")


def link(arguments, variables):
    flags, inputs, exports, folders = [], [], [], ["."]
    for word in arguments:
        name, _, value = word[1:].partition(":")
        name = name.lower() if word[0] in "-/" else ""
        if not name:
            inputs.append(word)
        elif name == "libpath":
            folders.append(value)
        elif name == "out":
            flags += ["-o", unix(value)]
        elif name == "dll":
            flags.append("-shared")
        elif name in ("implib", "def"):
            flags += ["-Xlinker", f"-Xlink=-{name}:{unix(value)}"]
        elif name in ("export", "include", "nodefaultlib"):
            exports.append(f"-Wl,-Xlink=-{name}:{value}")
        elif not re.fullmatch(FOR_LINK, word[1:], re.I):
            sys.exit(f"link: the stand-in does not know {word}")
    folders += variables.get("LIB", ".").split(";")
    # cl.exe would have written the name of Python's library into the objects.
    inputs += [str(file) for each in folders for file in Path(unix(each)).glob("python3?*.lib")]
    for name in inputs:
        paths = [Path(unix(folder), unix(name)) for folder in folders]
        found = [str(path) for path in paths if path.is_file()]
        if not name.endswith((".res", ".RES")):
            flags.append(found[0] if found else f"-l{name.lower().removesuffix('.lib')}")
    # As link.exe, it exports and imports only what it is told to.
    strict = "-Wl,--exclude-all-symbols,--disable-auto-import"
    for name in ("oldnames", "Shell32", "Advapi32", "LIBCMT"):  # MinGW has other names for these.
        strict += f",-Xlink=-nodefaultlib:{name}"
    for name in ("libgcc.a", "libmingw32.a"):
        path = subprocess.check_output([f"{MINGW}g++", f"-print-file-name={name}"], text=True)
        flags += ["-B", str(Path(path).parent), "-L", str(Path(path).parent)]
    # GNU ld cannot read NVIDIA's libraries.
    start = [*CLANG, "--driver-mode=g++", "-fuse-ld=lld", "-static"]
    return run([*start, "-s", strict, *exports, *flags, variables["STANDIN_RUNTIME"], "-lpthread"])


def lib(arguments, _):
    options = dict(word[1:].lower().partition(":")[::2] for word in arguments if word[0] in "-/")
    paths = {word[1:4].lower(): unix(word[5:]) for word in arguments}
    if "def" in options:
        return run([f"{MINGW}dlltool", "-d", paths["def"], "-l", paths["out"]])
    objects = [unix(word) for word in arguments if word[0] not in "-/"]
    return run([f"{MINGW}ar", "rcs", paths["out"], *objects])


def vswhere(_, variables):
    print(variables["STANDIN_VISUAL_STUDIO"])


def no_resources(arguments, _):
    """rc.exe and mt.exe, for CMake's manifests."""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if word == "/fo" or word.startswith("/out:"):
            Path(unix(word[5:] or following)).touch()


def run(command):
    return subprocess.run(command, stdout=sys.stdout, stderr=sys.stderr).returncode


def main(request):
    assignments, _, rest = Path(request).read_bytes().decode("utf-16le").partition("\0\0")
    variables = {}
    for assignment in assignments.split("\0"):
        name, _, value = assignment.partition("=")
        variables[name.upper()] = value
    folder, program, *arguments = rest.split("\0")[:-1]
    os.chdir(unix(folder))
    os.environ["PATH"] = os.defpath
    sys.stdout = open(f"{request}.out", "w", buffering=1)  # noqa: SIM115
    sys.stderr = open(f"{request}.err", "w", buffering=1)  # noqa: SIM115
    tools = {"cl": cl, "link": link, "lib": lib, "vswhere": vswhere}
    return tools.get(Path(unix(program)).stem, no_resources)(expanded(arguments), variables)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
