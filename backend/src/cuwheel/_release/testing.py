"""Install a finished wheel in a clean environment, import its modules and run ``test-command``."""

import ctypes
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

from cuwheel._bindings.shared_library import SharedLibrary, library_path
from cuwheel._build.any_python import uses_python
from cuwheel._build.requirements import linked_libraries
from cuwheel._console.messages import say, warn
from cuwheel._merge.input_majors import major_variable
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.matrix import Variant, is_foreign, markers_of
from cuwheel._release.pip_installs import (
    install_into,
    link_or_copy,
    package_folder,
    requirements_for,
)
from cuwheel._release.shell import isolated_variables, search_path
from cuwheel._settings.model import CPU
from cuwheel._settings.release_table import PythonVersion, ReleaseSettings
from cuwheel._toolchain.conda.prefixes import NotOnCondaForge
from cuwheel._toolchain.parts import part_with_library, parts_with_libraries
from cuwheel._toolchain.portable_gcc import PortableGcc
from cuwheel._toolchain.portable_python import conda_python, site_packages
from cuwheel._torch.installation import PyTorch, torch_in
from cuwheel._torch.release.tested_with import Tried, placeholder_requirement, torches_to_test_with
from cuwheel._torch.requirement import is_torch
from cuwheel._wheelfile.merged_package import major_name
from cuwheel._wheelfile.wheel import open_wheel

_IMPORTS = Path(__file__).with_name("import_modules.py")
_GIL_WARNING = re.compile(r"\(GIL\) has been enabled to load module '([\w.]+)'")
_IMPORT_HINT = (
    "a package that it needs belongs in `dependencies`, and one of NVIDIA's libraries in the "
    "extras cu12 and cu13; load a library of your own by its path in the package"
)


def obstacle_to_testing(variant: Variant) -> str:
    """Install the Pythons that test a variant. If it cannot be tested here, say why."""
    if is_foreign(variant.machine) and not _qemu(variant.machine):
        return f"qemu-{variant.machine} is not installed"
    for python in variant.tested_with:
        conda_python(python)
        try:
            conda_python(python, variant.machine)
        except NotOnCondaForge:
            return f"the channel has no Python {python} for {variant.machine}"
    return ""


@dataclass(frozen=True)
class Tester:
    """Tests the wheels of one release."""

    root: Path
    settings: ReleaseSettings
    scratch: Path

    def test(self, wheel: Path, build: CellBuild) -> list[Tried]:
        """Test a wheel under one cell's major. Returns what a PyTorch extension was tried with."""
        trials = []
        for python in build.cell.variant.tested_with:
            for torch in self._torches(build, python):
                with tempfile.TemporaryDirectory(prefix="test-", dir=self.scratch) as folder:
                    ran = self._test(wheel, build, python, torch, Path(folder))
                if torch:
                    trials.append(Tried(torch, build.cell.major, ran))
        return trials

    def test_with_a_new_torch(self, wheel: Path, builds: Sequence[CellBuild]) -> list[Tried]:
        """Test a wheel's cells with the newest PyTorch that it was built for, installed for that.

        That PyTorch is not kept, since one for each Python and machine would fill a runner's disk.
        """
        first = builds[0]
        assert first.torch is not None
        python = first.cell.variant.tested_with[0]
        machine = first.cell.variant.machine
        versions = first.torch.allowed & f"=={max(first.torch.releases)}.*"
        wanted = f"torch{versions}"
        say(f"cuwheel: installing {wanted} to test {first.cell.variant}")
        trials = []
        with tempfile.TemporaryDirectory(prefix="torch-", dir=self.scratch) as packages:
            with first.log.naming_errors():
                glibc = self.settings.manylinux
                install_into(
                    Path(packages), conda_python(python), machine, glibc, [wanted], first.log
                )
            torch = torch_in(Path(packages, "torch"))
            for build in builds:
                if _can_test(torch, build.cell.major):
                    folder = Path(tempfile.mkdtemp(prefix="test-", dir=self.scratch))
                    with build.log.naming_errors():
                        ran = self._test(wheel, build, python, torch, folder)
                    trials.append(Tried(torch, build.cell.major, ran))
        return trials

    def _torches(self, build: CellBuild, python: PythonVersion) -> Sequence[PyTorch | None]:
        if build.torch is None:
            return [None]
        machine, major = build.cell.variant.machine, build.cell.major
        found = torches_to_test_with(
            build.torch, self.settings, python, machine, self.scratch, build.log
        )
        return [torch for torch in found if _can_test(torch, major)]

    def _test(
        self,
        wheel: Path,
        build: CellBuild,
        python: PythonVersion,
        torch: PyTorch | None,
        folder: Path,
    ) -> bool:
        """Test the wheel in ``folder``. Return False if that needs a PyTorch with CUDA."""
        gcc = build.toolchain.portable_gcc
        assert gcc is not None
        log = build.log
        major = build.cell.major
        prefix = folder / "environment"
        with open_wheel(wheel) as opened:
            name = opened.name
            declared = opened.metadata.get_all("Requires-Dist", [])
            if major != CPU:
                choice = str(major)
            elif opened.recorded_builds():
                choice = "cpu"
            else:
                choice = ""  # The wheel has only the CPU build, so there is nothing to choose.
        needed = self._requirements(name, declared, major, python, gcc.machine)
        library_dirs = _driver_stand_in(build, folder)
        _make_environment(prefix, python, gcc, library_dirs)
        if torch:
            (site_packages(prefix, python) / "torch.pth").write_text(f"{torch.folder.parent}\n")
            needed = {each for each in needed if not is_torch(each)}
            if needed:
                needed.add(placeholder_requirement(torch))
        if needed:
            glibc = self.settings.manylinux
            kept = package_folder(
                conda_python(python), str(python), gcc.machine, glibc, needed, log
            )
            _add_packages(kept, prefix, python)
        _install(wheel, name, prefix, python)
        _put_before_the_tree(build, site_packages(prefix, python))
        variables = isolated_variables() | {
            "PATH": search_path(prefix / "bin"),
            "VIRTUAL_ENV": str(prefix),
            major_variable(name): choice,
        }
        if library_dirs:
            variables["LD_LIBRARY_PATH"] = _joined(library_dirs)
        untested = folder / "needs-cuda-torch"
        importing: list[str | Path] = [prefix / "bin/python", "-I", _IMPORTS, untested]
        importing += [name, str(major), *_things_to_load(build, wheel)]
        what = f"importing it in Python {python}"
        if torch:
            what += f" with {torch}"
        output = log.run(what, importing, variables, folder, _IMPORT_HINT)
        if untested.exists():
            return False
        found = _GIL_WARNING.search(output)
        if found:
            cause = "it does not declare that it can run without"
            warn(f"{build.cell}: {found[1]} turns the GIL back on, since {cause}")
        words = self.settings.test_command
        if words:
            command = [word.replace("{project}", str(self.root)) for word in words]
            log.run(f"`test-command` in Python {python}", command, variables, folder)
        return True

    def _requirements(
        self, name: str, declared: Sequence[str], major: int, python: PythonVersion, machine: str
    ) -> set[str]:
        """List what the wheel needs with a major's extra, and what its tests need."""
        markers = markers_of(python, machine)
        for_tests = [*self.settings.test_requires]
        if "pytest" in " ".join(self.settings.test_command).split():
            for_tests.append("pytest")
        return requirements_for(name, [*declared, *for_tests], [major_name(major)], markers)


def _can_test(torch: PyTorch, major: int) -> bool:
    """Whether a PyTorch can test a major's build. If both have CUDA, their majors must agree."""
    return major == CPU or torch.cuda_major in (None, major)


def _things_to_load(build: CellBuild, wheel: Path) -> Iterator[str]:
    """Yield the name of each compiled module, and each shared library's package and file name."""
    for name in sorted(build.project.layout.extensions):
        # A setup.py may declare an extension only so that its own command gets to run.
        package = name.rpartition(".")[0]
        if _holds_module(wheel, name):
            yield name
        elif package in build.project.packages:
            yield package
    for path in map(Path, build.cmake_libraries):
        yield ".".join(path.parent.parts)
        if re.fullmatch(r"lib.+\.so", path.name):
            yield path.name
    for module in build.modules:
        if not module.binding.is_library:
            yield module.name
            continue
        if module.package:
            yield module.package
        if module.binding is SharedLibrary:  # One with PyTorch is loaded by its modules.
            yield Path(library_path(module.name)).name


def _holds_module(wheel: Path, name: str) -> bool:
    """Whether a wheel, merged or not, has a binary that Python can import under this name."""
    leaf = re.escape(name.rpartition(".")[2])
    module_file = re.compile(rf"(?:^|/){leaf}(?:/__init__)?\.(?:[^/]+\.)?so$")
    with open_wheel(wheel) as opened:
        for path, member in opened.archive.members.items():
            if module_file.search(path) and uses_python(opened.archive.chunks(member)):
                return True
    return False


def _put_before_the_tree(build: CellBuild, site: Path) -> None:
    """Have the compiled packages come from the wheel, though pytest may add the tree's folder."""
    names = [each.name for each in build.project.compiled]
    names += build.project.layout.extensions
    names += [core.package for core in build.project.cmake_cores]
    tops = sorted({name.partition(".")[0] for name in names})
    shutil.copy(_IMPORTS.with_name("wheel_first.py"), site / "_cuwheel_wheel_first.py")
    (site / "cuwheel.pth").write_text(f"import _cuwheel_wheel_first as m; m.install({tops!a})\n")


def _qemu(machine: str) -> str | None:
    return shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static")


def _joined(folders: Sequence[Path]) -> str:
    return os.pathsep.join(str(folder) for folder in folders)


def _make_environment(
    prefix: Path, python: PythonVersion, gcc: PortableGcc, library_dirs: Sequence[Path]
) -> None:
    """Make a virtual environment. For another machine, its ``python`` starts qemu."""
    real = conda_python(python, gcc.machine)
    own = prefix / "bin/python"
    own.parent.mkdir(parents=True)
    site_packages(prefix, python).mkdir(parents=True)
    (prefix / "pyvenv.cfg").write_text(
        f"home = {real.parent}\ninclude-system-site-packages = false\n"
    )
    own.with_name("python3").symlink_to(own.name)
    if not is_foreign(gcc.machine):
        own.symlink_to(real)
        return
    folders = (*library_dirs, gcc.runtime_dir, gcc.sysroot / "lib64", real.parents[1] / "lib")
    # -0 makes this script Python's argv[0]. So Python finds the environment, and its
    # sys.executable can be started.
    command = [str(_qemu(gcc.machine)), "-L", str(gcc.sysroot), "-0", str(own), str(real)]
    search = shlex.quote(_joined(folders))
    own.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={search} exec {shlex.join(command)} "$@"\n')
    own.chmod(0o755)


def _add_packages(packages: Path, prefix: Path, python: PythonVersion) -> None:
    """Put kept packages into an environment itself, where a module's run path expects them."""
    site = site_packages(prefix, python)
    shutil.copytree(packages, site, copy_function=link_or_copy, dirs_exist_ok=True)
    for program in site.glob("bin/*"):
        if not program.is_file():
            continue
        content = program.read_bytes()
        # pip names the Python that installed it: in one line, or in three for an awkward path.
        start = re.match(rb"#!/bin/sh\n'''exec'.*\n' '''\n|#!.*python.*\n", content)
        if start:
            content = b"#!/usr/bin/env python\n" + content[start.end() :]
        (prefix / "bin" / program.name).write_bytes(content)
        (prefix / "bin" / program.name).chmod(0o755)


def _install(wheel: Path, name: str, prefix: Path, python: PythonVersion) -> None:
    site = site_packages(prefix, python)
    places = {"purelib": site, "platlib": site, "scripts": prefix / "bin", "data": prefix}
    scheme = {key: str(path) for key, path in places.items()}
    scheme["headers"] = str(prefix / "include" / name)
    # A dependency may have brought an earlier release of this very project.
    destination = SchemeDictionaryDestination(
        scheme, str(prefix / "bin/python"), "posix", overwrite_existing=True
    )
    with WheelFile.open(wheel) as source:
        installer.install(source, destination, {})


def _driver_stand_in(build: CellBuild, folder: Path) -> list[Path]:
    """Return a folder with the toolkit's stub, if a module links a driver that is not here."""
    toolkit = build.toolchain.toolkit
    stub = toolkit.library("cuda") if toolkit else None
    if not stub:
        return []
    linked = linked_libraries(build.project.all_options())
    if part_with_library("cuda") not in parts_with_libraries(linked):
        return []
    if not is_foreign(build.toolchain.machine) and _has_driver():
        return []
    (folder / "driver").mkdir()
    (folder / "driver/libcuda.so.1").symlink_to(stub)
    return [folder / "driver"]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
