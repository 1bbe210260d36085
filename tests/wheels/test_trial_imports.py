"""``cuwheel check --import``, on wheels from the real toolkits."""

import pytest

from support.projects import cuwheel, plain_module, returning

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("has_top_level_module", [False, True])
def test_check_imports_each_majors_modules(project, cuda12, cuda13, has_top_level_module):
    refusing = "#include <cuda.h>\n#if CUDA_VERSION < 13000\n"
    refusing += "static int failure = (exit(3), 0);\n#endif\n"
    project.write({"inner/__init__.py": "", "/core.cpp": returning(1)})
    project.write({"inner/_m.cpp": plain_module() + refusing + returning(1)})
    settings = '[tool.cuwheel]\narchs = "75"\nshared-libraries."pkg.core".sources = ["core.cpp"]\n'
    if has_top_level_module:
        project.write({"/top.cpp": plain_module("top") + returning(1)})
        settings += 'modules.top.sources = ["top.cpp"]'
    wheel = project.configure(settings).merged().wheel
    names = "pkg, pkg.inner._m, top" if has_top_level_module else "pkg, pkg.inner._m"
    assert cuwheel("check", "--import", "13", wheel).stderr.endswith(f"CUDA 13: {names}\n")
    assert "not import with CUDA 12" in cuwheel("check", "--import", "12", wheel, status=1).stdout
