"""Make ``build_py`` ship headers and type information, and no source or leftover."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._console.messages import warn
from cuwheel._project import shipping
from cuwheel._project.causes import listing
from cuwheel._project.project import Project
from cuwheel._scan.source_rule import SOURCES_FOLDER
from cuwheel._setuptools.sdist_record import SdistRecord, read_sdist_record
from cuwheel._setuptools.session import Session
from cuwheel._setuptools.withheld import Reason, withheld_among

if TYPE_CHECKING:
    from setuptools.command.build_py import build_py as _Base
else:
    _Base = object


class PackageFiles(_Base):
    """Mixed into ``build_py``."""

    session: Session
    _withheld: dict[Path, Reason]
    _withheld_from: Project | None = None

    def analyze_manifest(self) -> None:
        """Add each package's interface files to its data, and take its sources out."""
        super().analyze_manifest()
        project = self.session.look_again()
        withheld = self._withheld_interfaces()
        left_out = []
        for package in self.packages or ():
            listed = [Path(name) for name in self.manifest_files.get(package, ())]
            listed += self._data_of_sdist(package)
            files = [file for file in listed if shipping.is_data(file)]
            for file in shipping.interface_files(project, package):
                if file in listed or file not in withheld:
                    files.append(file)
                elif withheld[file] is Reason.IGNORED and not shipping.is_build_product(file):
                    left_out.append(file)
            self.manifest_files[package] = [str(file) for file in files]
        if left_out and not self.editable_mode:
            warn(
                f"the wheel leaves out {listing(left_out)}, which git ignores; to ship such a "
                "file, name it in [tool.setuptools.package-data]"
            )

    def find_data_files(self, package: str, src_dir: str) -> list[str]:
        """List the data files that ship."""
        # setuptools takes every .pyi by itself.
        listed = {Path(name) for name in self.manifest_files.get(package, ())}
        private = self._withheld_interfaces().keys() - listed
        names = super().find_data_files(package, src_dir)
        return [name for name in names if self._ships(name) and Path(name) not in private]

    def find_package_modules(self, package: str, package_dir: str) -> list[Any]:
        """List the Python files that ship."""
        found = super().find_package_modules(package, package_dir)  # type: ignore[no-untyped-call,unused-ignore]
        shipped = []
        for module in found:
            file_name = module[2]  # After the package's name and the module's.
            if self._ships(file_name):
                shipped.append(module)
        return shipped

    def check_module(self, module: str, module_file: str) -> bool:
        """Whether a top-level module has a Python file. A compiled one needs none."""
        is_compiled = any(each.name == module for each in self.session.project.modules)
        if is_compiled and not os.path.isfile(module_file):
            return False
        return bool(super().check_module(module, module_file))  # type: ignore[no-untyped-call,unused-ignore]

    def _withheld_interfaces(self) -> dict[Path, Reason]:
        """Return the headers and stubs that the project keeps to itself, each with the reason."""
        project = self.session.project
        if self._withheld_from is not project:
            files = set()
            for package in project.files:
                files.update(shipping.interface_files(project, package))
            files -= project.layout.named_as_data(project.root)
            self._withheld = withheld_among(self.distribution, files)
            self._withheld_from = project
        return self._withheld

    @cached_property
    def _record(self) -> SdistRecord | None:
        return read_sdist_record(self.session.root)

    def _data_of_sdist(self, package: str) -> list[Path]:
        """List the data files that the tree had, if this is an unpacked sdist."""
        if self._record:
            return [Path(name) for name in self._record.data.get(package, ())]
        # One without a record does not say which of its files version control listed.
        is_sdist = (self.session.root / "PKG-INFO").exists()
        has_data = is_sdist and self.distribution.include_package_data
        return self.session.project.files.get(package, []) if has_data else []

    def _ships(self, name: str) -> bool:
        """Whether a file goes into the wheel.

        A source that ``package-data`` names and no module compiles is data, for NVRTC say.
        """
        path = Path(name)
        if not path.exists():
            return False  # An editable install has just removed it.
        if self._record and Path(os.path.normpath(path)) in self._record.not_in_wheel:
            return False
        # Plain Python ships even if it is compiled too, for tracebacks and type checkers.
        compiled = path in self.session.project.module_files and path.suffixes != [".py"]
        unclaimed = shipping.is_source(path) and SOURCES_FOLDER in path.parts
        return not (compiled or unclaimed or shipping.is_build_product(path))
