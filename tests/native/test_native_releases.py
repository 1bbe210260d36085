"""Releases with native dependencies, and what a release links."""

import re
import zipfile

import pytest

from support.cmake_projects import CUDA_FILES, FILES, LINKED, LISTS, MODULE, TABLE
from support.projects import Project, plain_module, returning, run
from support.releases import (
    BOTH,
    ONE,
    checked_by,
    delivered,
    release,
    rows,
    unpacked,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("release_tools")]

FFTW = """
#include <fftw3.h>
int value() {
  double in[4] = {1, 2, 3, 4}, out[4];
  fftw_execute(fftw_plan_r2r_1d(4, in, out, FFTW_R2HC, FFTW_ESTIMATE));
  return out[0];
}
"""
ZLIB = '#include <zlib.h>\nint value() { return adler32(1, (const Bytef*)"a", 1); }\n'
PYTHONS = ("--python", "3.12,3.14t")


def module(project, code):
    return project.write({"_m.cpp": plain_module() + code})


def gives(value):
    return f"import pkg._m; assert pkg._m.get() == {value}, pkg._m.get()"


def prebuilt(folder, code, *flags, name="libseven.so"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "s.c").write_text(code)
    run(
        "gcc",
        "-shared",
        "-fPIC",
        "-nostdlib",
        f"-Wl,-soname,{name}",
        *flags,
        "s.c",
        "-o",
        name,
        cwd=folder,
    )
    return folder


def linking_seven(project, folder, more=""):
    module(project, 'extern "C" int seven();\n' + returning("seven()"))
    return project.configure(
        f'[tool.cuwheel]\nlibraries = ["seven"]\nlibrary-dirs = ["{folder}"]\n{more}'
    )


def test_a_conda_library_is_found_copied_in_and_licensed(project, tmp_path):
    settings = '[tool.cuwheel]\npkg-config = ["fftw3>=3.3"]'
    checked_by(module(project, FFTW), gives(10), settings, 'host-requires = ["fftw>=3.3"]')
    done = release(project, *ONE)
    assert re.search(
        r"copied in libfftw3\.so\S* \(fftw 3\.3\S*, GPL.*with its licence", done.stderr
    )
    site = unpacked(project, "*", tmp_path / "out")
    (licence,) = site.glob("*.dist-info/licenses/bundled/fftw/COPYING")
    assert "GNU GENERAL PUBLIC LICENSE" in licence.read_text()
    (library,) = site.glob("pkg.libs/libfftw3-*")
    assert b"/toolkits/" not in library.read_bytes()


def test_each_machine_gets_its_own_packages(project):
    table = "host-requires = ['zlib', \"no-such-package; platform_machine == 's390x'\"]"
    checked_by(module(project, ZLIB), gives(0x620062), '[tool.cuwheel]\nlibraries = ["z"]', table)
    assert [row[-1] for row in rows(release(project, *ONE, *BOTH)).values()] == [
        "imports, test-command",
        "imports, test-command (qemu)",
    ]


def test_a_package_that_a_machine_lacks_is_refused_before_any_compile(project):
    table = "host-requires = [\"no-such-package; platform_machine == 'aarch64'\"]"
    log = release(
        checked_by(module(project, "#error compiled"), "", "", table), *ONE, *BOTH, status=1
    ).stderr
    assert "release.host-requires: no-such-package for aarch64" in log
    assert "compiled" not in log


@pytest.mark.parametrize(
    "spec", ["bioconda::zlib", "https://example.org/z.conda", "zlib[channel=x]"]
)
def test_a_package_cannot_name_another_channel(project, spec):
    project.configure(f'[tool.cuwheel.release]\nhost-requires = ["{spec}"]')
    assert "a list of conda-forge's packages" in release(project, status=1).stderr


@pytest.mark.parametrize(
    ("code", "setting"),
    [(ZLIB, ""), (returning(1), 'libraries = ["z"]'), (returning(1), 'pkg-config = ["zlib"]')],
    ids=["header", "library", "pkg-config"],
)
def test_what_is_missing_names_host_requires(project, code, setting):
    module(project, code).configure(f"[tool.cuwheel]\n{setting}")
    assert "`host-requires`" in release(project, *ONE, status=1).stderr.rpartition("hint:")[2]


def test_a_cmake_core_sees_host_requires_and_not_this_machine(project, cmake):
    lists = LISTS + "find_package(ZLIB REQUIRED)\ntarget_link_libraries(base PRIVATE ZLIB::ZLIB)\n"
    base = '#include <zlib.h>\nint counted() { return adler32(1, (const Bytef*)"a", 1) & 255; }'
    project.write(FILES | MODULE | {"/native/CMakeLists.txt": lists, "/native/base.cpp": base})
    refused = release(project.configure(LINKED), *ONE, status=1).stderr
    assert "Could NOT find ZLIB" in refused
    assert "`host-requires`" in refused

    checked_by(project, gives(218), LINKED, 'host-requires = ["zlib"]')
    done = release(project, *PYTHONS, *BOTH)
    assert len(rows(done)) == 4
    assert re.findall(r"CMake builds core for (\w+)", done.stderr) == ["x86_64", "aarch64"]


def test_a_core_for_ctypes_is_one_repeatable_wheel_for_each_machine(project, tmp_path, cmake):
    check = "import os, pkg; assert pkg.core.version() == int(os.environ['PKG_CUDA_MAJOR'])"
    settings = (
        f'[tool.cuwheel]\narchs = "80"\n{TABLE}defines = {{ CMAKE_CUDA_FLAGS = "-lineinfo" }}'
    )
    done = release(checked_by(project.write(CUDA_FILES), check, settings), *PYTHONS, *BOTH)
    assert {name: row[0] for name, row in rows(done).items()} == {
        "py3-none-manylinux_2_28_x86_64": "80",
        "py3-none-manylinux_2_28_aarch64": "80",
    }
    first = delivered(project)
    elsewhere = checked_by(Project(tmp_path / "a/longer/path").write(CUDA_FILES), check, settings)
    release(elsewhere, *ONE, "--no-test", env={"TMPDIR": tmp_path})
    assert delivered(elsewhere).items() <= first.items()


def test_a_cmake_flag_for_this_processor_is_refused(project, cmake):
    lists = LISTS + "target_compile_options(base PRIVATE -march=native)"
    project.write(FILES | {"/native/CMakeLists.txt": lists}).configure(TABLE)
    assert "would tie the release to this machine" in release(project, *ONE, status=1).stderr


@pytest.mark.parametrize("cause", ["api", "generator"])
def test_libraries_that_differ_by_python_get_a_wheel_for_each(project, cause):
    settings = '[tool.cuwheel.shared-libraries."pkg.core"]\nsources = ["a.cpp"]\n'
    project.write({"/a.cpp": "#include <Python.h>" if cause == "api" else ""})
    if cause == "generator":
        script = "import os, sys; os.mkdir(sys.argv[1] + '/pkg')\n"
        script += "open(sys.argv[1] + '/pkg/v.py', 'w').write(str(sys.version_info[1]))"
        project.write({"/gen.py": script})
        settings += '[tool.cuwheel]\ngenerate = [["{python}", "gen.py", "{generated}"]]'
    table = rows(release(project.configure(settings), *PYTHONS, "--no-test"))
    assert [name.partition("-manylinux")[0] for name in table] == ["cp312-cp312", "cp314-cp314t"]


def test_an_avx2_file_does_not_block_arm(project):
    project.write(
        {"_cpp/m/wide_avx2.cpp": "#include <immintrin.h>\n", "_cpp/m/v.cpp": returning(1)}
    )
    settings = """
        [tool.cuwheel.files."**/*_avx2.cpp"]
        cxx-flags = ["-mavx2"]
        [tool.cuwheel.aarch64]
        exclude-sources = ["**/*_avx2.cpp"]
    """
    assert len(rows(release(checked_by(module(project, ""), gives(1), settings), *ONE, *BOTH))) == 2


def test_a_static_library_of_nvidias_is_installed_when_named(project, tmp_path, cuda12):
    code = (
        "#include <cufft.h>\nint value() { int v; cufftGetProperty(MAJOR_VERSION, &v); return v; }"
    )
    settings = '[tool.cuwheel]\ncuda = "12"\narchs = "80"\nlibraries = ["cufft_static", "culibos"]'
    done = release(checked_by(module(project, code), gives(11), settings), *ONE)
    assert [row[-1] for row in rows(done).values()] == ["imports, test-command"]
    log = project.failure({"CUWHEEL_TOOLKITS_DIR": tmp_path, "CUDA_PATH": cuda12.root})
    assert "--with cufft_static" in log


def test_a_library_with_its_version_before_the_ending_gets_its_licence(project, tmp_path):
    name = "libseven-r0.3.so"  # As OpenBLAS names its own.
    folder = prebuilt(tmp_path / "seven/lib", "int seven(void) { return 7; }", name=name)
    (folder / "libseven.so").symlink_to(name)
    (tmp_path / "seven/LICENSE").write_text("Seven's terms")
    done = release(linking_seven(project, folder), *ONE)
    assert f"copied in {name}, with its licence" in done.stderr


def test_the_cxx_runtime_is_the_processes_own(project, tmp_path):
    """A static copy is left out, a newer one in ``library-dirs`` is passed over."""
    folder = prebuilt(tmp_path / "conda/lib", "int seven(void) { return 7; }")
    for name in ("libstdc++.so", "libm.so", "libgcc_s.so"):
        (folder / name).write_text("This is not the library that a release links.")
    (tmp_path / "conda/LICENSE").write_text("Seven's terms")
    linking_seven(project, folder, 'link-flags = ["-static-libstdc++"]')
    code = """
        #include <sstream>
        extern "C" int seven();
        int value() { std::ostringstream s; s << seven(); return s.str().size(); }
    """
    done = release(module(project, code), *ONE)
    assert "copied in libseven.so, with its licence" in done.stderr
    site = unpacked(project, "*", tmp_path / "out")
    (binary,) = site.glob("pkg/_m*.so")
    assert "libstdc++.so.6" in run("readelf", "-d", binary).stdout
    assert "_ZNSt6locale" not in run("nm", "-D", "--defined-only", binary).stdout


def test_entropy_is_what_the_systems_runtime_says(project, tmp_path):
    module(project, "#include <random>\n" + returning("std::random_device().entropy()"))
    expected = project.build().value()
    done = release(checked_by(project, gives(expected)), *ONE)
    assert list(rows(done)) == ["cp312-cp312-manylinux_2_28_x86_64"]


def test_openmp_keeps_its_name_and_run_paths_stay(project, tmp_path):
    code = "#include <omp.h>\n#include <a.h>\n" + returning("omp_get_max_threads() > 0")
    project.write({"/vendor/a/include/a.h": "", "/vendor/a/LICENSE": "A's terms"})
    settings = """
        [tool.cuwheel]
        include-dirs = ["vendor/a/include"]
        cxx-flags = ["-fopenmp"]
        link-flags = ["-Wl,-rpath,$ORIGIN/../../..:/opt/lib"]
    """
    check = f"""
        import ctypes
        {gives(1)}
        ctypes.CDLL("libgomp.so.1")
        files = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
        assert len(files) == 1, files
    """
    done = release(checked_by(module(project, code), check, settings), *ONE, *BOTH)
    assert re.search(r"aarch64: copied in libgomp.*GCC-exception.*with its licence", done.stderr)
    site = unpacked(project, "*x86_64", tmp_path / "out")
    assert [file.name for file in site.glob("pkg.libs/*")] == ["libgomp.so.1"]
    dynamic = run("readelf", "-d", *site.glob("pkg/_m*.so")).stdout
    assert "[$ORIGIN/../../..:$ORIGIN/../pkg.libs]" in dynamic
    assert (site / "pkg-1.0.dist-info/licenses/bundled/vendor/a/LICENSE").read_text() == "A's terms"


def test_a_library_that_needs_a_later_glibc_is_named(project, tmp_path):
    """With OpenMP, whose copy the repair renames before this check."""
    code = "int gettid(void); int seven(void) { return gettid() ? 7 : 0; }"
    folder = prebuilt(tmp_path / "lib", code, "-Wl,--no-as-needed", "-lc")
    linking_seven(project, folder, 'cxx-flags = ["-fopenmp"]')
    source = '#include <omp.h>\nextern "C" int seven();\n'
    module(project, source + returning("seven() + omp_get_max_threads()"))
    log = release(project, *ONE, status=1).stderr
    assert "not of glibc 2.28" in log
    assert re.search(r"pkg.libs/libseven-\w+\.so: GLIBC_2.30", log)


def test_an_executable_stack_is_refused(project, tmp_path):
    folder = prebuilt(tmp_path / "lib", "int seven(void) { return 7; }", "-Wl,-z,execstack")
    log = release(linking_seven(project, folder), *ONE, status=1).stderr
    assert re.search(r"libseven-\w+\.so needs an executable stack", log)


def test_another_wheels_library_is_not_copied(project, tmp_path):
    folder = prebuilt(tmp_path / "base", "int seven(void) { static int n = 6; return ++n; }")
    wheel = tmp_path / "base-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(folder / "libseven.so", "base/libseven.so")
        archive.writestr("base/__init__.py", "")
        archive.writestr(
            "base-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: base\nVersion: 1.0\n"
        )
        archive.writestr("base-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        archive.writestr("base-1.0.dist-info/RECORD", "")
    check = (
        f"import base, ctypes; ctypes.CDLL(base.__path__[0] + '/libseven.so').seven()\n{gives(8)}"
    )
    linking_seven(project, "{site}/base")
    settings = '[tool.cuwheel]\nlibraries = ["seven"]\nlibrary-dirs = ["{site}/base"]'
    checked_by(project, check, settings, f'test-requires = ["base @ {wheel.as_uri()}"]')
    file = project.root / "pyproject.toml"
    file.write_text(
        file.read_text().replace("requires = []", f'requires = ["base @ {wheel.as_uri()}"]')
    )
    assert "copied in" not in release(project, *ONE).stderr


def test_a_placeholder_extension_is_not_imported(project):
    script = """
        import subprocess, setuptools.command.build_ext
        class Outside(setuptools.command.build_ext.build_ext):
            def build_extension(self, _):
                library = f"{self.build_lib}/pkg/libcore.so"
                subprocess.check_call(["gcc", "-shared", "a.c", "-o", library])
        placeholder = setuptools.Extension("pkg.core", ["a.c"])
        setuptools.setup(ext_modules=[placeholder], cmdclass={"build_ext": Outside})
    """
    project.write({"/setup.py": script, "/a.c": "int f(void) { return 1; }"})
    assert rows(release(project, *ONE))["py3-none-manylinux_2_28_x86_64"][-1] == "imports"
