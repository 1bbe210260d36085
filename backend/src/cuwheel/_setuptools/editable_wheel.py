"""Build an editable wheel: setuptools points it at the tree, and cuwheel adds its import hook."""

import logging
import os
import re
from pathlib import Path

from cuwheel._build.own_reads import OwnReads
from cuwheel._editable.inputs import Inputs
from cuwheel._editable.installed import rebuild, state
from cuwheel._editable.recipe import make_recipe
from cuwheel._settings.configuration import ConfigSettings
from cuwheel._setuptools.hooks import Setuptools
from cuwheel._setuptools.own_code import has_script
from cuwheel._wheelfile.rewrite import rewrite_wheel


def build_editable(
    setuptools: Setuptools,
    folder: str,
    metadata_directory: str | None,
    config_settings: ConfigSettings,
) -> str:
    """Build the modules into the tree, write the wheel into a folder, and return its name."""
    root = Path.cwd()
    settings = setuptools.configuration.settings()
    environment = dict(os.environ)  # As it was before a script could change it.
    # Its only warning is a page on how editable installs work, which would end every rebuild.
    logging.getLogger("setuptools.command.editable_wheel").setLevel(logging.ERROR)
    with rebuild.building(str(root)):
        if not settings.rebuild:
            return _build(setuptools, folder, metadata_directory)
        setuptools.inputs = inputs = Inputs(root)
        own = OwnReads()
        with own.watching(settings):
            name = _build(setuptools, folder, metadata_directory)
        project = setuptools.project
        script = has_script(setuptools.pyproject)
        generates = any(each.generate for each in project.all_settings)
        if script or not inputs.are_steps_watched:
            inputs.add_by_reading(project, setuptools.pyproject, script)
        if setuptools.their_settings.get("editable-mode", "").lower() == "strict":
            for links in root.glob("build/__editable__.*"):
                inputs.add_output_folder(links)
        watched = inputs.watched(own)
        if script or generates:
            watched.blind_spot = own.blind_spot
        scripts = []
        for path, (_, is_own) in watched.files.items():
            if is_own and path.endswith(".py") and os.path.isfile(path):
                scripts.append(path)
        recipe = make_recipe(project, config_settings, environment, scripts)
        _add_import_hook(Path(folder, name), recipe, watched)
    return name


def _build(setuptools: Setuptools, folder: str, metadata_directory: str | None) -> str:
    name = setuptools.build("build_editable", folder, metadata_directory)
    if os.name == "nt":
        from cuwheel._build.other_systems.dll_search import add_editable_dll_search

        with rewrite_wheel(Path(folder, name), Path(folder)) as draft:
            add_editable_dll_search(draft, setuptools.placed)
    return name


def _add_import_hook(wheel: Path, recipe: state.Recipe, watched: state.Watched) -> None:
    """Write the wheel again, with the hook's code, its state, and a ``.pth`` file to start it."""
    package = rebuild.PACKAGE_PREFIX + re.sub(r"\W", "_", wheel.name.partition("-")[0].lower())
    with rewrite_wheel(wheel, wheel.parent) as draft:
        start = f"import {package}.finder; {package}.finder.install()\n"
        draft.add(f"{package}.pth", start.encode())
        draft.add(f"{package}/{state.FILE_NAME}", state.dump_state(recipe, watched))
        for source in Path(rebuild.__file__).parent.glob("*.py"):
            draft.add(f"{package}/{source.name}", source.read_bytes())
