"""uv rebuilds an editable install only for the files that it is told to watch."""

import site
import sys

import pytest

from support.environments import make_venv
from support.projects import plain_module, returning, run


@pytest.mark.slow
def test_the_lines_that_the_build_prints_make_uv_rebuild(project, tmp_path):
    source = '#include "v.h"\n' + returning("V")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source, "/inc/v.h": "#define V 1"})
    settings = "[tool.cuwheel]\ninclude-dirs = ['inc']\n"
    project.configure(settings + "[tool.uv]\ncache-keys = [{ file = '*.cpp' }]")
    _, log = project.hook("build_editable", project.output_folder())
    project.configure(settings + log[log.index("[tool.uv]") : log.index("\n]") + 2])

    make_venv(project.root / ".venv")
    (packages,) = project.root.glob(".venv/lib/*/site-packages")
    (packages / "outer.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    command = [sys.executable, "-m", "uv", "run", "-v", "--offline", "--no-build-isolation"]
    command += ["python", "-c", "import pkg._m as m; print(m.get())"]
    changes = [{}, {"/inc/v.h": "#define V 2"}, {"_cpp/m.cpp": returning(3)}, {}]
    variables = {"UV_CACHE_DIR": tmp_path / "uv", "VIRTUAL_ENV": None}
    runs = [run(*command, cwd=project.write(each).root, env=variables) for each in changes]
    assert [done.stdout for done in runs] == ["1\n", "2\n", "3\n", "3\n"]
    assert ["steps run" in done.stderr for done in runs] == [True, True, True, False]
    assert "keeps the old binaries" not in runs[0].stderr
