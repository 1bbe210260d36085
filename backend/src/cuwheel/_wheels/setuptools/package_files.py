"""Make ``build_py`` ship headers and type information, and no source or leftover."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._core.console import warn
from cuwheel._core.source_rule import SOURCES_FOLDER
from cuwheel._wheels.project import shipping
from cuwheel._wheels.project.causes import listing
from cuwheel._wheels.setuptools.sdist_record import SdistRecord, read_sdist_record
from cuwheel._wheels.setuptools.session import Session
from cuwheel._wheels.setuptools.withheld import IGNORED, withheld_among

if TYPE_CHECKING:
    from setuptools.command.build_py import build_py as _Base
else:
    _Base = object


class PackageFiles(_Base):
    """Mixed into ``build_py``."""

    session: Session

    def analyze_manifest(self) -> None:
        """Add each package's interface files to its data, and take its sources out."""
        super().analyze_manifest()
        project = self.session.look_again()
        interfaces = {name: shipping.interface_files(project, name) for name in self.packages or ()}
        withheld = self._withheld({file for own in interfaces.values() for file in own})
        for package in self.packages or ():
            listed = [Path(name) for name in self.manifest_files.get(package, ())]
            listed += self._data_of_sdist(package)
            data = [file for file in listed if shipping.is_data(file)]
            interface = [file for file in interfaces[package] if file not in withheld]
            self.manifest_files[package] = [str(file) for file in data + interface]

    def find_data_files(self, package: str, src_dir: str) -> list[str]:
        """List the data files that ship."""
        return [name for name in super().find_data_files(package, src_dir) if self._ships(name)]

    def find_package_modules(self, package: str, package_dir: str) -> list[Any]:
        """List the Python files that ship."""
        found = super().find_package_modules(package, package_dir)  # type: ignore[no-untyped-call,unused-ignore]
        return [module for module in found if self._ships(module[2])]

    def check_module(self, module: str, module_file: str) -> bool:
        """Whether a top-level module has a Python file. A compiled one needs none."""
        is_compiled = any(each.name == module for each in self.session.project.modules)
        if is_compiled and not os.path.isfile(module_file):
            return False
        return bool(super().check_module(module, module_file))  # type: ignore[no-untyped-call,unused-ignore]

    def _withheld(self, interfaces: set[Path]) -> set[Path]:
        """Return those that the project keeps to itself, and say so once."""
        asked_for = {Path(name) for names in self.manifest_files.values() for name in names}
        reasons = withheld_among(self.distribution, interfaces - asked_for)
        session = self.session
        if reasons and not self.editable_mode and not session.has_named_withheld:
            session.has_named_withheld = True
            named = session.project.layout.named_as_data(session.root)
            lost = [file for file, why in reasons.items() if why == IGNORED and file not in named]
            lost = sorted(file for file in lost if not shipping.is_build_product(file))
            if lost:
                warn(
                    f"the wheel leaves out {listing(lost)}, which git ignores; to ship such a "
                    "file, name it in [tool.setuptools.package-data]"
                )
        return set(reasons)

    @cached_property
    def _record(self) -> SdistRecord | None:
        return read_sdist_record(self.session.root)

    def _data_of_sdist(self, package: str) -> list[Path]:
        """List the data files that the tree had, if this is an unpacked sdist."""
        if self._record:
            return list(map(Path, self._record.data.get(package, ())))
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
