"""Call the project's own build hooks in isolation, as any frontend does."""

import importlib.metadata
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import build
from packaging.utils import canonicalize_name

import cuwheel
from cuwheel._console.credentials import without_credentials
from cuwheel._console.messages import given_warnings, warn
from cuwheel._release.logs import Log
from cuwheel._release.pip_installs import build_environment, parse_requirement, requirements_for
from cuwheel._release.shell import isolated_variables, search_path
from cuwheel._settings.configuration import read_pyproject
from cuwheel._setuptools import handover
from cuwheel._torch.requirement import is_torch
from cuwheel.errors import CuwheelError, ProjectError

_MAY_USE_TORCH = re.compile(rb"cmdclass|backend-path|\bgenerate\b\W*[=\]]|\{site\}/torch")


class HookResult(NamedTuple):
    """What the hooks have made, and in which build environment."""

    file: Path
    environment: Path
    handover: handover.Handover


class Frontend:
    """Calls the hooks of one source tree under one Python. The hooks get the running cuwheel."""

    def __init__(
        self,
        tree: Path,
        python: Path,
        label: str,
        config_settings: Mapping[str, str | Sequence[str]],
        scratch: Path,
        log: Log,
    ) -> None:
        self.variables: dict[str, str] = {}
        """More variables for the hooks."""
        self.program_dirs: list[Path] = []
        """More folders for their ``PATH``."""
        self._tree = tree
        self._python = python
        self._label = label
        self._given_settings = config_settings
        self._log = log
        self._folder = Path(tempfile.mkdtemp(prefix="hooks-", dir=scratch))
        (self._folder / "library").mkdir()
        (self._folder / "library/cuwheel").symlink_to(Path(cuwheel.__file__).parent)
        self._facts = self._folder / "facts.json"
        self._config_settings = {**config_settings, handover.SETTING: str(self._facts)}
        self._requirements: set[str] = set()
        self._environment = Path()

    def build_sdist(self) -> HookResult:
        """Write the sdist."""
        with _as_project_errors():
            _refuse_credentials(self._declared_requirements())
            self._require(self._declared_requirements())
            self._require(self._requirements_of_sdist())
            learned = self._take_over()
            file = self._builder().build("sdist", self._folder, self._config_settings)
        for warning in sorted({*learned.warnings, *self._take_over().warnings}):
            if warning not in given_warnings:  # A release may build its sdist twice.
                warn(warning)
        return HookResult(Path(file), self._environment, learned)

    def build_base_wheel(self) -> HookResult:
        """Write the wheel with all but the modules that cuwheel compiles."""
        with _as_project_errors():
            self._require(self._declared_requirements())
            self._require(self._builder().get_requires_for_build("wheel", self._config_settings))
            file = self._builder().build("wheel", self._folder, self._config_settings)
        return HookResult(Path(file), self._environment, self._take_over())

    def _requirements_of_sdist(self) -> set[str]:
        """Call the first hook, which shows whether the backend is cuwheel at all."""
        try:
            return self._builder().get_requires_for_build("sdist", self._config_settings)
        except (build.BuildBackendException, CuwheelError):
            backend = read_pyproject(self._tree).get("build-system", {}).get("build-backend")
            if backend == "cuwheel.backend":
                raise
        # Some backends refuse a setting that they do not know. Any other fault shows again here.
        self._builder().get_requires_for_build("sdist", self._given_settings)
        raise handover.other_backend_error()

    def _declared_requirements(self) -> set[str]:
        """Return ``[build-system] requires``, without PyTorch where only its headers are needed."""
        declared = build.ProjectBuilder(self._tree).build_system_requires
        if (self._tree / "setup.py").exists():
            return declared
        for file in (self._tree / "pyproject.toml", self._tree / "setup.cfg"):
            if file.exists() and _MAY_USE_TORCH.search(file.read_bytes()):
                return declared
        return {text for text in declared if not is_torch(text)}

    def _require(self, requirements: Iterable[str]) -> None:
        """Switch to a build environment that has these requirements as well as the earlier ones."""
        extras = set()
        for text in requirements:
            requirement = parse_requirement(text)
            if canonicalize_name(requirement.name) != "cuwheel":
                self._requirements.add(text)
            elif requirement.specifier.contains(cuwheel.__version__, prereleases=True):
                extras |= requirement.extras
            else:
                raise ProjectError(
                    f"the project requires {text}, and this is cuwheel {cuwheel.__version__}",
                    "release it with a version that it allows",
                )
        own = importlib.metadata.requires("cuwheel") or []
        self._requirements |= requirements_for("cuwheel", own, extras, {})
        self._environment = build_environment(
            self._python, self._label, self._requirements, self._log
        )

    def _builder(self) -> build.ProjectBuilder:
        return build.ProjectBuilder(self._tree, str(self._environment / "bin/python"), self._run)

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        variables = {
            **isolated_variables(),
            **self.variables,
            **(extra_environ or {}),
            "PATH": search_path(self._environment / "bin", *self.program_dirs),
            "PYTHONPATH": str(self._folder / "library"),
        }
        self._log.run("the build backend", cmd, variables, cwd)

    def _take_over(self) -> handover.Handover:
        learned = handover.take_over(self._facts)
        learned.variables.pop("PATH", None)
        return learned


def _refuse_credentials(requirements: Iterable[str]) -> None:
    for requirement in map(parse_requirement, requirements):
        url = requirement.url or ""
        scheme = url.partition(":")[0]
        # pip fills in a ${VARIABLE} by itself.
        if "http" in scheme and "${" not in url and without_credentials(url) != url:
            raise ProjectError(
                "the sdist would publish pyproject.toml, with the credentials in the address of "
                f"{requirement.name}",
                "move them to ~/.netrc",
            )


@contextmanager
def _as_project_errors() -> Iterator[None]:
    try:
        yield
    except (build.BuildException, build.BuildBackendException) as error:
        cause = getattr(error, "exception", None)
        if isinstance(cause, CuwheelError):
            raise cause from None
        raise ProjectError(str(error), "check [build-system] in pyproject.toml") from None
