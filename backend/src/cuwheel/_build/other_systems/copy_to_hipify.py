"""Copy a module's sources for PyTorch's hipify, which writes its translations beside them."""

import os
from collections.abc import Sequence
from pathlib import Path

from cuwheel._bindings.placeholders import GENERATED_DIR
from cuwheel._build.other_systems.compiles import Compile
from cuwheel._build.other_systems.unlinked_stage import UnlinkedStage
from cuwheel._engine.stage import WORK_DIR

_CODE_ENDINGS = {
    *("", ".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".def", ".h", ".hh", ".hip", ".hpp"),
    *(".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp"),
}


def copied_for_hipify(jobs: Sequence[Compile], stage: UnlinkedStage, copy: Path) -> list[Compile]:
    """Fill a folder with the project's code, and return the compiles as they read it from there."""
    folders = [stage.project_root, Path(stage.path(WORK_DIR)), Path(stage.path(GENERATED_DIR))]
    for job in jobs:
        if not any(Path(job.path).is_relative_to(folder) for folder in folders):
            folders.append(Path(job.path).parent)
    # hipify translates only the headers below the folder in which it runs.
    places = {folder: copy / f"outside-{number}" for number, folder in enumerate(folders)}
    places[stage.project_root] = copy

    def moved(path: str) -> str:
        for folder, place in places.items():
            if Path(path).is_relative_to(folder):
                in_copy = place / Path(path).relative_to(folder)
                if in_copy.exists():
                    return str(in_copy)
        return path

    for folder in folders:
        _copy_code(folder, places)
    copied = []
    for job in jobs:
        include_dirs = tuple(moved(each) for each in job.include_dirs)
        copied.append(job._replace(path=moved(job.path), include_dirs=include_dirs))
    return copied


def _copy_code(top: Path, places: dict[Path, Path]) -> None:
    for folder, inner, files in os.walk(top):
        if "pyvenv.cfg" in files or "conda-meta" in inner:  # An environment, not the project.
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".")]
        for name in files:
            file = Path(folder, name)
            if file.suffix in _CODE_ENDINGS and file.is_file():
                text = file.read_bytes()
                # The files for `unity` and `variants` include sources by their whole paths.
                for original, place in places.items():
                    old = f'#include "{original.as_posix()}/'
                    new = f'#include "{place.as_posix()}/'
                    text = text.replace(os.fsencode(old), os.fsencode(new))
                copy = places[top] / file.relative_to(top)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(text)
