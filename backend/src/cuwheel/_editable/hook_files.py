"""Add the import hook to the editable wheel that setuptools has made."""

import re
from pathlib import Path

from cuwheel._editable.installed import rebuild, state
from cuwheel._wheelfile.rewrite import rewrite_wheel


def add_import_hook(wheel: Path, recipe: state.Recipe, watched: state.Watched) -> None:
    """Write the wheel again, with the hook's code, its state, and a ``.pth`` file to start it."""
    package = rebuild.PACKAGE_PREFIX + re.sub(r"\W", "_", wheel.name.partition("-")[0].lower())
    with rewrite_wheel(wheel, wheel) as draft:
        start = f"import {package}.finder; {package}.finder.install()\n"
        draft.add(f"{package}.pth", start.encode())
        draft.add(f"{package}/{state.FILE_NAME}", state.dump_state(recipe, watched))
        for source in Path(rebuild.__file__).parent.glob("*.py"):
            draft.add(f"{package}/{source.name}", source.read_bytes())
