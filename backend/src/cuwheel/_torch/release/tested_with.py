"""The PyTorch installations that a release's wheels are tested with."""

import importlib.metadata
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from cuwheel._release.logs import Log
from cuwheel._release.matrix import is_foreign
from cuwheel._release.pip_installs import package_folder, parse_requirement, requirements_for
from cuwheel._settings.release_table import PythonVersion, ReleaseSettings
from cuwheel._toolchain.downloads import kept_download
from cuwheel._toolchain.portable_python import conda_python
from cuwheel._toolchain.python import running_python
from cuwheel._torch.installation import PyTorch, first_torch, torch_in
from cuwheel._torch.release.headers import offered_releases
from cuwheel._torch.release.held import TorchChoice
from cuwheel._wheelfile.merged_package import major_name


class Tried(NamedTuple):
    """One combination whose import was tried."""

    torch: PyTorch
    major: int
    ran: bool
    """False where a module needs CUDA, and that PyTorch has none."""


def torches_to_test_with(
    choice: TorchChoice,
    settings: ReleaseSettings,
    python: PythonVersion,
    machine: str,
    scratch: Path,
    log: Log,
) -> Iterator[PyTorch]:
    """Yield each PyTorch that was asked for, and the one beside cuwheel if the wheel is for it.

    Each lies in a folder with its requirements and nothing else.
    """
    asked = settings.test_torch
    if asked is None:
        asked = tuple(offered_releases(machine)) if choice.is_stable else choice.releases
    for release in asked:
        if not choice.serves(release):
            continue
        versions = choice.allowed & f"=={release}.*"
        wanted = [f"torch{versions}"]
        executable = conda_python(python)
        folder = package_folder(executable, str(python), machine, settings.manylinux, wanted, log)
        yield torch_in(folder / "torch")
    own = first_torch(running_python().package_folders("torch"))
    soabi = sysconfig.get_config_var("SOABI")  # As in cpython-312-x86_64-linux-gnu.
    abi = f"cp{soabi.split('-')[1]}"
    fits = abi == python.abi and not is_foreign(machine)
    # The wheel is not for another vendor's PyTorch, nor for a snapshot unless its ABI is stable.
    if own is None or own.other_vendor or (own.is_snapshot and not choice.is_stable):
        return
    if fits and choice.serves(own.release) and own.release not in asked:
        folder = Path(tempfile.mkdtemp(prefix="torch-", dir=scratch))
        _link_with_requirements(own, folder)
        yield own._replace(folder=folder / "torch")


def placeholder_requirement(torch: PyTorch) -> str:
    """Return a requirement for an empty ``torch``, so that pip fetches none for other packages."""
    version = torch.version.partition("+")[0]
    name = f"torch-{version}-py3-none-any.whl"
    info = f"torch-{version}.dist-info"

    def fill(folder: Path) -> None:
        folder.mkdir()
        with zipfile.ZipFile(folder / name, "w") as wheel:
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")

    kept = kept_download(
        f"placeholder-torch-{version}", f"An empty PyTorch {version}, for pip", fill
    )
    return f"torch @ {(kept / name).as_uri()}"


def describe_trials(
    done: str, choice: TorchChoice, trials: Sequence[Tried], built: Sequence[int]
) -> str:
    """Say which combinations of PyTorch and CUDA a wheel was tested with, and which it was not."""
    if not trials:
        return "no: no PyTorch for it is here; see --test-torch"
    ran = [trial for trial in trials if trial.ran]
    if not ran:
        return f"no: it needs CUDA, which {trials[0].torch} lacks; see --test-torch"
    majors_by_version: dict[str, list[str]] = {}
    for trial in sorted(ran, key=lambda trial: (trial.torch.release, trial.major)):
        majors = majors_by_version.setdefault(trial.torch.version, [])
        if major_name(trial.major) not in majors:
            majors.append(major_name(trial.major))
    combinations = []
    for version, majors in majors_by_version.items():
        combinations.append(f"{version} ({' '.join(majors)})")
    text = f"{done} under {', '.join(combinations)}"
    untested_majors = set(built) - {trial.major for trial in ran}
    others = [major_name(major) for major in sorted(untested_majors)]
    if not choice.is_stable:
        tested = {trial.torch.release for trial in ran}
        others += [str(release) for release in choice.releases if release not in tested]
    return f"{text}; not {', '.join(others)}" if others else text


def _link_with_requirements(torch: PyTorch, folder: Path) -> None:
    """Link an installed PyTorch and all that it requires into a folder."""
    (folder / "torch").symlink_to(torch.folder)
    names = ["torch"]
    extras: dict[str, set[str]] = {}
    for name in names:  # The list grows on the way.
        try:
            installed = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        tops = {file.parts[0] for file in installed.files or ()}
        for top in tops - {"..", "__pycache__"}:
            if not (folder / top).is_symlink():
                (folder / top).symlink_to(str(installed.locate_file(top)))
        for text in requirements_for(name, installed.requires or [], extras.get(name, ()), {}):
            requirement = parse_requirement(text)
            other = canonicalize_name(requirement.name)
            if other not in names:
                names.append(other)
                extras[other] = requirement.extras
