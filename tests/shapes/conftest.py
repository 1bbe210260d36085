import sys

import pytest

from support.projects import run


@pytest.fixture
def editable(tmp_path):
    """Installs a project in place, and returns a function that runs code against that install."""

    def install(project, **settings):
        folder = project.output_folder()
        name, _ = project.hook("build_editable", folder, settings=settings)
        run(sys.executable, "-m", "zipfile", "-e", folder / name, folder / "site")
        start = f"import site; site.addsitedir({str(folder / 'site')!r})\n"
        return lambda code: run(sys.executable, "-P", "-c", start + code, cwd=folder).stdout.strip()

    return install
