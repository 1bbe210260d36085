"""A project's own shared libraries: for ctypes, and for modules that share code and state."""

import pytest

from support.needs import need_module
from support.projects import Project, plain_module, returning, run

COUNTER = 'static int count;\nextern "C" int next_number() { return ++count; }\n'
USES_COUNTER = 'extern "C" int next_number();\n' + returning("next_number()")
TABLES = """
[tool.cuwheel.shared-libraries."{0}.core"]
sources = ["csrc/counter.*"]

[tool.cuwheel.shared-libraries."{0}.sub.value"]
sources = ["csrc/value.cpp"]
libraries = ["{0}.core"]

[tool.cuwheel.modules."{0}._a"]
libraries = ["{0}.sub.value"]

[tool.cuwheel.modules."{0}.sub._b"]
libraries = ["{0}.sub.value"]
"""
COUNT = """
import ctypes, os, {0}._a, {0}.sub._b
core = ctypes.CDLL(os.path.join(os.path.dirname({0}._a.__file__), "libcore.so"))
print({0}._a.get(), {0}.sub._b.get(), core.next_number())
"""


def sharing(project):
    files = {"_a.cpp": plain_module("_a"), "sub/_b.cpp": plain_module("_b"), "sub/__init__.py": ""}
    files |= {"/csrc/counter.cpp": COUNTER, "/csrc/value.cpp": USES_COUNTER}
    return project.write(files).configure(TABLES.format(project.name))


@pytest.mark.slow
def test_modules_and_ctypes_share_one_state_in_a_wheel_and_in_place(project, editable):
    sharing(project)
    assert project.build().output(COUNT.format("pkg")) == "1 2 3"
    assert editable(project)(COUNT.format("pkg")) == "1 2 3"
    assert editable(project, **{"editable-mode": "strict"})(COUNT.format("pkg")) == "1 2 3"
    # What the editable install left in the tree gets into no archive, and goes with its table.
    assert project.unpacked_sdist().build().wheel.read_bytes() == project.build().wheel.read_bytes()
    project.write({"_a.cpp": None, "sub/_b.cpp": None, "_m.cpp": plain_module() + returning(1)})
    editable(project.configure())
    assert [file.name[:3] for file in project.root.glob("src/**/*.so")] == ["_m."]


def test_two_projects_with_a_libcore_each_keep_their_own(project, tmp_path):
    first = sharing(project).build()
    second = sharing(Project(tmp_path / "other", "other", "src/other")).build()
    code = f"import sys; sys.path.append({str(second.site)!r})"
    assert first.output(code + COUNT.format("pkg") + COUNT.format("other")) == "1 2 3\n1 2 3"


def test_a_library_alone_is_one_file_and_makes_a_platform_wheel(project):
    project.write({"/csrc/counter.cpp": COUNTER})
    project.configure('[tool.cuwheel.shared-libraries."pkg.my-core"]\nsources = ["csrc/*"]')
    built = project.build()
    assert built.names == {"pkg/__init__.py", "pkg/libmy-core.so"}
    assert "linux" in built.wheel.name
    load = (
        "import ctypes, pkg; print(ctypes.CDLL(pkg.__path__[0] + '/libmy-core.so').next_number())"
    )
    assert built.output(load) == "1"


def test_a_library_of_another_package_is_found_through_site(project, tmp_path):
    provider = sharing(Project(tmp_path / "other", "other", "src/other")).build()
    project.write({"_m.cpp": plain_module() + USES_COUNTER})
    project.configure('[tool.cuwheel]\nlibrary-dirs = ["{site}/other"]\nlibraries = ["other.core"]')
    built = project.build({"PYTHONPATH": provider.site})
    (provider.site / "other").rename(built.site / "other")
    assert built.value() == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--repair",)])
def test_in_a_merged_wheel(project, cuda12, cuda13, options):
    need_module("auditwheel")
    start = "__global__ void k() {}\nstatic int count = CUDART_VERSION / 1000;\n"
    counter = COUNTER.replace("static int count;\n", start)
    sharing(project).write({"/csrc/counter.cpp": None, "/csrc/counter.cu": counter})
    merged = project.merged("-C", "archs=75", *options)
    assert merged.output(COUNT.format("pkg"), PKG_CUDA_MAJOR=12) == "13 14 15"
    assert merged.output(COUNT.format("pkg"), PKG_CUDA_MAJOR=13) == "14 15 16"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            'sources = ["csrc/counter.*"]',
            'sources = ["csrc/counter.*"]\nlibraries = ["pkg.sub.value"]',
            '"pkg.core".libraries: these link in a circle: pkg.core -> pkg.sub.value -> pkg.core',
        ),
        ('["pkg.core"]', '["pkg.cor"]', '"pkg.sub.value".libraries: there is no shared library'),
        ('libraries = ["pkg.core"]', "", '"pkg.sub.value": pkg/sub/libvalue.so would not load'),
        ("counter.*", "count.*", '"pkg.core".sources: csrc/count.* matches no source'),
        ('counter.*"', 'counter.*", "!csrc"', '"pkg.core".sources: all of them are excluded'),
        ('sources = ["csrc/counter.*"]', "", '"pkg.core": it has no `sources`'),
        (
            '[tool.cuwheel.modules."pkg._a"]',
            '[tool.cuwheel.modules."pkg.libcore"]\nsources = ["src/pkg/_a.cpp"]',
            '"pkg.core": its file pkg/libcore.so is also a name of the module pkg.libcore',
        ),
    ],
)
def test_a_mistake_names_its_key(project, old, new, expected):
    sharing(project).configure(TABLES.format("pkg").replace(old, new))
    assert f"pyproject.toml: tool.cuwheel.shared-libraries.{expected}" in project.failure()


def test_host_functions_in_a_kernel_module_get_a_warning_that_points_here(project, cuda13):
    kernels = "__global__ void k() {}\n__device__ int f() { return 1; }\n"
    project.write({"_m.cu": kernels})
    assert "cuwheel: warning" not in project.plan_log()
    project.write({"_m.cu": kernels + 'extern "C" void launch() { k<<<1, 1>>>(); }\n'})
    log = project.plan_log()
    assert "nothing can call the host code of the kernel module pkg._m (launch)" in log
    assert "[tool.cuwheel.shared-libraries]" in log


def test_a_prebuilt_library_gets_a_warning_until_a_run_path_leads_there(project):
    project.write({"_m.cpp": plain_module(), "/v.cpp": returning(4)})
    run("g++", "-shared", "-fPIC", project.root / "v.cpp", "-o", project.package / "libv.so")
    toml = '[tool.cuwheel]\nlibraries = ["v"]\nlibrary-dirs = ["src/pkg"]\n'
    assert "the wheel needs src/pkg/libv.so" in project.configure(toml).build().log
    toml += 'link-flags = ["-Wl,-rpath,$ORIGIN"]\n[tool.setuptools.package-data]\npkg = ["*.so"]'
    built = project.configure(toml).build()
    assert built.value() == 4
    assert "the wheel needs" not in built.log
