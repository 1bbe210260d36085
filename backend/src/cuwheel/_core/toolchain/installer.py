"""Install a toolkit from conda-forge, whole or not at all."""

import asyncio
import fcntl
import shutil
from collections.abc import Iterable
from pathlib import Path

from cuwheel._core.console import say
from cuwheel._core.settings.values import CudaRequest
from cuwheel._core.toolchain.installs import Install, installed_toolkits, toolkits_dir, write_record
from cuwheel._core.toolchain.parts import PARTS
from cuwheel._core.toolchain.toolkit import toolkit_of
from cuwheel.errors import ToolchainError

# Not the `cuda-nvcc` package: that would bring a second gcc.
_COMPILER = (
    "cuda-nvcc-tools",
    "cuda-nvcc-dev_{platform}",
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "cuda-cudart-static",
)
_CONDA_PACKAGES = {part.name: part.conda_package for part in PARTS}


def install_toolkit(request: CudaRequest, parts: Iterable[str] = ()) -> Install:
    """Install a toolkit with these parts, unless it is there already."""
    wanted = {part.lower() for part in parts}
    if unknown := sorted(wanted - _CONDA_PACKAGES.keys()):
        raise ToolchainError(
            f"no toolkit part is called {unknown[0]}", f"choose from {', '.join(_CONDA_PACKAGES)}"
        )
    home = toolkits_dir()
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if present := _installed(request):
            if wanted <= set(present.parts) and (present.root / "bin/nvcc").exists():
                return present
            request, wanted = CudaRequest(*present.version), wanted | set(present.parts)
        scratch = home / ".partial"
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
        try:
            release = asyncio.run(_download(request, sorted(wanted), scratch))
            toolkit = toolkit_of(scratch / "prefix/bin/nvcc", "")
            write_record(scratch / "prefix", release, sorted(wanted))
            if (home / release).exists():
                (home / release).rename(scratch / "replaced")
            (scratch / "prefix").rename(home / release)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return Install(home / release, toolkit.version, tuple(sorted(wanted)))


def _installed(request: CudaRequest) -> Install | None:
    return next((each for each in installed_toolkits() if request.accepts(each.version)), None)


async def _download(request: CudaRequest, parts: list[str], scratch: Path) -> str:
    """Install the packages into ``scratch/prefix``, and return the CUDA release."""
    try:
        import rattler
    except ImportError:
        raise ToolchainError(
            "installing a toolkit needs py-rattler", "install cuwheel with its `toolkits` extra"
        ) from None
    platform = rattler.Subdir.current()
    specs = [f"cuda-version={request}", *(name.format(platform=platform) for name in _COMPILER)]
    say(f"cuwheel: looking up CUDA {request} on conda-forge")
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs + [_CONDA_PACKAGES[part] for part in parts],
            gateway=rattler.Gateway(cache_dir=scratch.parent / ".index"),
            # Leave out the driver's version: a toolkit may be newer than this machine's driver.
            virtual_packages=[
                package
                for package in rattler.VirtualPackage.detect()
                if package.into_generic().name.normalized != "__cuda"
            ],
        )
        release = next(str(r.version) for r in records if r.name.normalized == "cuda-version")
        size = sum(record.size or 0 for record in records)
        say(f"cuwheel: installing CUDA {release}: {len(records)} packages, {size / 1e6:.0f} MB")
        await rattler.install(
            records,
            scratch / "prefix",
            cache_dir=scratch / "packages",
            alternative_target_prefix=scratch.parent / release,
            execute_link_scripts=False,
            reporter=_Progress(len(records)),  # type: ignore[arg-type]
        )
    except Exception as error:  # py-rattler's errors have no common base.
        raise ToolchainError(
            f"CUDA {request} could not be installed from conda-forge: {str(error).strip()}",
            "check the version and the network, then run the command again",
        ) from None
    return release


class _Progress:
    """Prints a line for each package. py-rattler calls the methods that it finds."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0

    def on_link_start(self, operation: int, package_name: str) -> int:
        """Count a package as it is unpacked."""
        self._done += 1
        say(f"[{self._done}/{self._total}] {package_name}")
        return operation
