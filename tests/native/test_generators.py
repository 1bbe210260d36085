"""What generators and build scripts are told, and what becomes of the Python that they write."""

import json
import tarfile

import pytest

from support.projects import KERNEL, plain_module, returning

GENERATE = '[tool.cuwheel]\ngenerate = [["{python}", "gen.py", "{generated}"]]\n'
MODULE = {"_m.cpp": plain_module() + returning(1)}
TELL = """
import json, os, shutil, subprocess
seen = {name: os.environ.get(name) for name in ("CUDAARCHS", "TORCH_CUDA_ARCH_LIST")}
seen["nvcc"] = subprocess.getoutput("nvcc --version").partition("release ")[2][:2]
seen["header"] = os.path.exists(os.environ["CUDA_HOME"] + "/include/cuda_runtime.h")
json.dump(seen, open(os.environ["SEEN"], "w"))
"""


def writing(project, files, where="sys.argv[1]"):
    script = f"""
        import pathlib, sys
        for name, text in {files!r}.items():
            file = pathlib.Path({where}, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    """
    return project.write({"/gen.py": script} | MODULE).configure(GENERATE)


def test_python_and_data_under_a_packages_name_ship(project):
    files = {"pkg/table.py": "N = 7", "pkg/sub/__init__.py": "", "pkg/data/t.json": "{}"}
    unshipped = {"pkg/config.h": "", "pkg/more.cpp": "", "notes.txt": "", "loose.py": ""}
    built = writing(project, files | unshipped).build()
    assert built.names == {"pkg/__init__.py", "pkg/_m.so", *files}
    assert built.output("import pkg.table; print(pkg.table.N)") == "7"
    assert "{generated}/loose.py does not ship" in built.log


def test_python_that_is_written_into_the_tree_ships_fresh(project):
    for value in (7, 8):
        built = writing(project, {"table.py": f"N = {value}"}, "'src/pkg'").build()
        assert built.output("import pkg.table; print(pkg.table.N)") == str(value)


def test_a_file_of_the_users_is_never_replaced(project):
    writing(project, {"pkg/table.py": "N = 7"}).write({"table.py": "N = 1"})
    assert "pkg/table.py is generated, and the tree has another" in project.failure()
    elsewhere = {"_CUWHEEL_AS_ON_ANOTHER_SYSTEM": "1"}
    assert "pkg/table.py is generated, and the tree has another" in project.failure(elsewhere)
    _, log = project.hook("build_editable", project.output_folder(), status=1)
    assert "table.py is generated, and the tree has another" in log
    assert (project.package / "table.py").read_text() == "N = 1"


def test_an_editable_install_keeps_generated_python_fresh_and_out_of_archives(project, editable):
    output = editable(writing(project, {"pkg/table.py": "N = 7", "pkg/old.py": ""}))
    assert output("import pkg.table; print(pkg.table.N)") == "7"
    writing(project, {"pkg/table.py": "N = 80"})
    assert "pkg/old.py" not in project.build().names
    with tarfile.open(project.sdist()) as archive:
        assert not [name for name in archive.getnames() if "table" in name or "placed" in name]
    assert output("import pkg.table; print(pkg.table.N)") == "80"
    assert not (project.package / "old.py").exists()


def test_the_sdist_holds_what_generated_sources_include(project):
    project.write({"/csrc/body.cpp": '#include "../far/n.def"\n' + returning("N")})
    writing(project, {"a.cpp": '#include "body.cpp"'})
    project.write({"_m.cpp": plain_module(), "/far/n.def": "#define N 5\n"})
    table = 'include-dirs = ["csrc"]\nmodules."pkg._m".sources = ["{generated}/*.cpp"]'
    assert project.configure(GENERATE + table).unpacked_sdist().build().value() == 5


def test_the_sdist_holds_the_licence_of_vendored_code(project):
    project.write({"_m.cpp": plain_module() + "#include <a.h>\n" + returning(1)})
    licences = {"third_party/a/COPYING", "third_party/licenses/a.txt"}
    project.write({f"/{name}": "" for name in (*licences, "third_party/a/include/a.h")})
    project.write({"/third_party/unused/LICENSE": "", "/third_party/a/license.key": ""})
    project.configure('[tool.cuwheel]\ninclude-dirs = ["third_party/a/include"]')
    with tarfile.open(project.sdist()) as archive:
        names = {each.name.removeprefix("pkg-1.0/") for each in archive if each.isfile()}
    assert {name for name in names if "third_party" in name} == {
        *licences,
        "third_party/a/include/a.h",
    }


@pytest.mark.parametrize("script", ["gen.py", "setup.py"])
def test_a_script_is_told_the_toolkit_and_the_archs(project, tmp_path, cuda12, script):
    ending = "import setuptools; setuptools.setup()" if script == "setup.py" else ""
    project.write(MODULE | {f"/{script}": TELL + ending}).configure("" if ending else GENERATE)
    project.build({"SEEN": tmp_path / "seen"}, cuda="12", archs="70,90a,120+PTX")
    assert json.loads((tmp_path / "seen").read_text()) == {
        "CUDAARCHS": "70-real;90a-real;120-real;120-virtual",
        "TORCH_CUDA_ARCH_LIST": "7.0;9.0a;12.0+PTX",
        "nvcc": "12",
        "header": True,
    }


def test_an_editable_build_does_not_take_its_own_variables_for_the_users(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.write({"/setup.py": "import setuptools; setuptools.setup()"})
    _, log = project.hook("build_editable", project.output_folder(), settings={"gpus": "7.5"})
    assert " for sm_75\n" in log
    assert "CUDAARCHS" not in log
