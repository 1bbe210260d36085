import sys
import tomllib
from pathlib import Path

import pytest

from cuwheel._cli.main import main
from support.needs import has_gpu, need_module, need_nvcc
from support.projects import run

_WITHOUT_CUWHEEL = """
import sys
from pathlib import Path

sys.modules["cuwheel"] = None
import kernels, torch

kernel = kernels.get_local_kernel(Path(sys.argv[1]))
"""


class Exported:
    def __init__(self, folder):
        self.folder = folder

    @property
    def variant(self):
        [variant] = (self.folder / "build").iterdir()
        return variant

    @property
    def settings(self):
        return tomllib.loads((self.folder / "build.toml").read_text())

    def load(self):
        import kernels

        return kernels.get_local_kernel(self.folder if has_gpu() else self.variant)

    def output_without_cuwheel(self, code):
        """Offline, in a new process that cannot import cuwheel."""
        command = sys.executable, "-c", _WITHOUT_CUWHEEL + code, self.variant
        return run(*command, env={"HF_HUB_OFFLINE": 1}).stdout.strip()

    def check_with_the_kernels_package(self):
        from kernels import _rust

        _rust.Build.open(self.folder)
        tables = [self.settings["torch"], *self.settings["kernel"].values()]
        listed = set()
        for table in tables:
            listed.update(table["src"])
        present = set()
        for file in self.folder.glob("*/**/*.[ch]*"):
            if not file.is_relative_to(self.folder / "build"):
                present.add(str(file.relative_to(self.folder)))
        assert listed == present
        metadata = _rust.Metadata.read_from_file(self.variant / "metadata.json")
        metadata.digest.validate(_rust.Digest.hash_variant(metadata.digest.algorithm, self.variant))
        assert metadata.id in (self.variant / "_ops.py").read_text()


@pytest.fixture(scope="session")
def export():
    """``cuwheel export``, for one arch."""
    need_nvcc()
    need_module("elftools")

    def export(source, output, *options, name="my-ops"):
        if "--build" in options:
            need_module("torch")
            need_module("kernels")
        archs = "native" if has_gpu() else "75"
        words = ["export", source, "--name", name, "--repo-id", "me/ops", "-o", output]
        try:
            main([*map(str, words), "--archs", archs, *map(str, options)])
        except SystemExit:
            raise RuntimeError("the export failed") from None  # pytest mishandles an exit
        return Exported(Path(output) / name)

    return export


@pytest.fixture
def refusal(export, tmp_path, capsys):
    """The message of an export that must fail, and leave nothing behind."""

    def refusal(source, *options, **named):
        with pytest.raises(RuntimeError, match="export failed"):
            export(source, tmp_path / "refused", *options, **named)
        assert not (tmp_path / "refused").exists()
        return capsys.readouterr().err

    return refusal
