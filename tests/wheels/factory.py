"""Make small wheels with zipfile, as any other backend would; merge, install and run them."""

import base64
import contextlib
import csv
import functools
import hashlib
import io
import os
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple

from cuwheel._cli.main import main
from support.needs import need_program

ROOT = Path(__file__).resolve().parents[2]
PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"
TAG = f"{PYTHON}-{PYTHON}-linux_{os.uname().machine}"
EXTENSION = sysconfig.get_config_var("EXT_SUFFIX")


class Executable(bytes):
    """The content of a file with its exec bits set."""


def record_row(name, data, algorithm="sha256"):
    """Return the row of RECORD for a file with this content."""
    digest = base64.urlsafe_b64encode(hashlib.new(algorithm, data).digest()).decode().rstrip("=")
    return [name, f"{algorithm}={digest}", str(len(data))]


def make_wheel(folder, files, *, name="demo", version="1.0", tag=TAG, headers=(), **options):
    """Write a wheel with these files into `folder`, and return its path.

    In a path, {info} and {data} stand for the wheel's .dist-info and .data folders.
    """
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}", *headers]
    metadata += ["Description-Content-Type: text/plain", "", "Démo.", ""]
    defaults = {
        "{info}/METADATA": "\n".join(metadata),
        "{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members = {}
    for template, content in (defaults | files).items():
        if content is None:
            continue
        member = template.format(info=f"{stem}.dist-info", data=f"{stem}.data")
        members[member] = content.encode() if isinstance(content, str) else content
    algorithm = options.get("algorithm", "sha256")
    rows = [record_row(member, data, algorithm) for member, data in members.items()]
    record = io.StringIO()
    csv.writer(record).writerows([*rows, [f"{stem}.dist-info/RECORD", "", ""]])
    members.setdefault(f"{stem}.dist-info/RECORD", record.getvalue().encode())
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / options.get("file_name", f"{stem}-{tag}.whl")
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            entry = zipfile.ZipInfo(member, (2024, 5, 6, 7, 8, 10))
            entry.external_attr = (0o100755 if isinstance(content, Executable) else 0o100644) << 16
            archive.writestr(entry, content, options.get("method", zipfile.ZIP_DEFLATED))
    return path


def basic(major):
    """Return the files of a small package that knows its major."""
    return {"demo/__init__.py": f"BUILT_FOR = {major}\n", "demo/core.py": ""}


def make_inputs(folder, files=basic, majors=(12, 13), **options):
    """Write a wheel for each major, and return them as ``MAJOR=WHEEL`` arguments.

    `files` and any option may be a function of the major.
    """
    inputs = []
    for major in majors:
        own = {key: value(major) if callable(value) else value for key, value in options.items()}
        inputs.append(f"{major}={make_wheel(folder / f'in{major}', files(major), **own)}")
    return inputs


class Result(NamedTuple):
    """A command's exit code, standard output and standard error."""

    code: int
    out: str
    err: str


def cuwheel(*arguments):
    """Run the command line in this process."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


def merge(folder, *arguments):
    """Run a merge that must succeed, and return the merged wheel's path."""
    result = cuwheel("merge", *arguments, "-o", folder / "out")
    assert result.code == 0, result.err
    return Path(result.out.strip())


def refusal(folder, *arguments):
    """Return the message of a merge that must fail and leave nothing behind."""
    result = cuwheel("merge", *arguments, "-o", folder / "out")
    assert result.code == 1, result
    assert "\nhint: " in result.err
    assert list(folder.glob("out/*")) == []
    return result.err


def contents(wheel):
    """Return the content of every file in a wheel, by name."""
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def headers_of(wheel, file="METADATA"):
    """Parse the wheel's METADATA, or another file of its .dist-info."""
    (data,) = (data for name, data in contents(wheel).items() if name.endswith(f"-info/{file}"))
    return HeaderParser().parsestr(data.decode())


def install(wheel, prefix):
    """Install with pypa/installer, which first validates RECORD. Returns site-packages."""
    from installer import install as install_source
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    site = prefix / "site-packages"
    scheme = {"purelib": site, "platlib": site, "scripts": prefix / "bin", "data": prefix}
    scheme = {key: str(path) for key, path in (scheme | {"headers": prefix / "include"}).items()}
    with WheelFile.open(wheel) as source:
        source.validate_record()
        install_source(source, SchemeDictionaryDestination(scheme, sys.executable, "posix"), {})
    return site


def run(*command, cwd=None, check=True, **variables):
    """Run a program with further environment variables. With `check`, it must succeed."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {key: str(value) for key, value in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def python(site, code, **variables):
    """Return what the code prints in a Python that sees only the standard library and `site`."""
    return run(sys.executable, "-SPc", code, PYTHONPATH=site, **variables).stdout.strip()


def shared_library(path, source, *flags):
    """Compile C source into a shared library at `path`, and return that path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [need_program("gcc"), "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path]
    command += [f"-I{sysconfig.get_path('include')}", "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def extension(path, value, *flags):
    """Return an extension module, named by its file, whose `value` is a C expression."""
    name = path.parent.name if path.name.startswith("__init__") else path.name.partition(".")[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(suffix=".o") as compiled:
        Path(compiled.name).write_bytes(_extension_object(name, value))
        run(
            need_program("gcc"),
            "-shared",
            f"-Wl,-soname,{path.name}",
            "-o",
            path,
            compiled.name,
            *flags,
        )
    return Executable(path.read_bytes())


@functools.cache
def _extension_object(name, value):
    """Compile a module once in a process: reading Python.h takes longer than linking."""
    source = f"""
        #include <Python.h>
        int answer(void);
        static int fill(PyObject *m) {{ return PyModule_AddIntConstant(m, "value", {value}); }}
        static PyModuleDef_Slot slots[] = {{{{Py_mod_exec, fill}}, {{0, NULL}}}};
        static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", .m_slots = slots}};
        PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModuleDef_Init(&module); }}
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [need_program("gcc"), "-c", "-fPIC", f"-I{sysconfig.get_path('include')}"]
        subprocess.run(
            [*command, "-xc", "-", "-om.o"], input=source, text=True, cwd=folder, check=True
        )
        return Path(folder, "m.o").read_bytes()


def download(requirement, folder, *more_options):
    """Download one wheel with pip, and return its path."""
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--quiet"]
    run(sys.executable, "-m", "pip", "download", *options, *more_options, "-d", folder, requirement)
    (wheel,) = folder.glob("*.whl")
    return wheel
