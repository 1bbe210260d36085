"""What a release needs to know and to fetch for a project's PyTorch extensions."""

from collections.abc import Sequence

from cuwheel._console.messages import say
from cuwheel._project.project import Project
from cuwheel._release.matrix import Variant
from cuwheel._release.source import Source
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel._settings.values import TorchRelease
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._torch.chosen_releases import torch_modules, with_torches
from cuwheel._torch.extension import Torch
from cuwheel._torch.installation import PyTorch
from cuwheel._torch.matching_toolkit import lacks_included_parts
from cuwheel._torch.release.headers import fetch_included_parts, fetch_torch
from cuwheel._torch.release.held import TorchChoice, choose_torch, fetch_choice
from cuwheel._torch.release.symbol_lists import fetch_symbols
from cuwheel.errors import ProjectError


class TorchWheels:
    """The PyTorch releases of each wheel. Making it fetches their headers."""

    def __init__(
        self,
        project: Project,
        source: Source,
        settings: ReleaseSettings,
        variants: Sequence[Variant],
    ) -> None:
        uses = []
        for module in torch_modules(project):
            uses.append(Torch.use_in(module, project.root.joinpath, project.settings))
        if not uses and (settings.torch or settings.test_torch != ()):
            raise ProjectError(
                "PyTorch releases were named, but no module is a PyTorch extension",
                "`cuwheel plan` lists the modules; one that setup.py builds takes the PyTorch of "
                "[build-system] requires",
            )
        self._includes_cuda = any(use.includes_cuda for use in uses)
        self._calls_cuda = self._includes_cuda or any(use.calls_cuda for use in uses)
        self.choices: dict[Variant, TorchChoice] = {}
        self.variants: list[Variant] = []
        """Those that get a wheel. A Python gets none if it is newer than every release."""
        self._torches: dict[Variant, list[PyTorch]] = {}
        if not uses:
            self.variants += variants
            return
        notices = []
        for variant in variants:
            choice = choose_torch(uses, source, settings.torch or project.settings.torch, variant)
            torches = fetch_choice(choice, variant)
            # A Python that was asked for gets a wheel anyway: its users may build their PyTorch.
            if not torches and settings.python:
                for release in choice.releases:
                    torches.append(fetch_torch(release, variant.machine, choice.allowed))
            held = tuple(torch.release for torch in torches)
            notices.append(_notice(choice, held, variant))
            if held:
                self.variants.append(variant)
                self.choices[variant] = choice.holding(held)
                self._torches[variant] = torches
        for notice in dict.fromkeys(notices):
            if notice:
                say(f"cuwheel: {notice}")
        if not self.variants:
            raise ProjectError("no Python is left", "allow a later PyTorch, or an earlier Python")
        for release in settings.test_torch or ():
            if not any(choice.serves(release) for choice in self.choices.values()):
                raise ProjectError(f"test-torch names {release}, which no wheel is for")
        self._fetch_symbols()

    def _fetch_symbols(self) -> None:
        """Ask once for each release and machine, however many Pythons have it."""
        machines = {}
        for variant, torches in self._torches.items():
            machines.update(dict.fromkeys(torches, variant.machine))
        for torch, machine in machines.items():
            fetch_symbols(torch, machine, with_cuda=self._calls_cuda)

    @property
    def config_settings(self) -> dict[str, list[str]]:
        """The ``torch`` setting. With it, the hooks neither require a PyTorch nor take its CUDA."""
        releases: set[str] = set()
        for choice in self.choices.values():
            releases.update(str(release) for release in choice.releases)
        return {"torch": [",".join(sorted(releases))]} if releases else {}

    def added_to(self, toolchain: Toolchain, variant: Variant) -> Toolchain:
        """Return a cell's toolchain with its releases."""
        if variant not in self.choices:
            return toolchain
        toolkit = toolchain.toolkit
        if toolkit and self._includes_cuda and lacks_included_parts(toolkit):
            fetch_included_parts(toolkit.release, variant.machine)
        return with_torches(toolchain, self._torches[variant], self.choices[variant].declared)


def _notice(choice: TorchChoice, held: tuple[TorchRelease, ...], variant: Variant) -> str:
    """Say so if a wheel with these releases allows fewer than the project does."""
    lacking = ", ".join(str(release) for release in choice.releases if release not in held)
    cause = f"PyTorch {lacking} has no build for Python {variant.python}"
    if not held:
        return f"{cause}, so it gets no wheel"
    if lacking:
        return f"{cause}, so its wheel requires torch{choice.holding(held).narrowing}"
    if choice.narrowing:
        return f"the wheels require torch{choice.narrowing}, which is all they hold"
    return ""
