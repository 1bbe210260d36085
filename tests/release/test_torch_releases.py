"""One wheel for several PyTorch releases and both majors."""

import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from cuwheel._release.matrix import Variant
from cuwheel._release.source import Source
from cuwheel._settings.release_table import PythonVersion
from cuwheel._settings.values import OLDEST_TORCH, TorchRelease, torch_releases
from cuwheel._torch.extension.reading import Entry, TorchUse
from cuwheel._torch.release import held as torch_matrix
from cuwheel._torch.requirement import allowed_releases
from cuwheel.errors import ProjectError
from support import torch_sources as sources
from support.needs import need_module
from support.projects import KERNEL, Built, Project, cuwheel, plain_module
from support.torch_sources import NEWEST_TORCH, claimed_torch

PYTHON = f"3.{sys.version_info.minor}"
INSTALLED = "2.13"  # The `torch` dependency group's.


@pytest.fixture(autouse=True)
def _index_up_to_2_14(monkeypatch):
    offered = [TorchRelease(2, minor) for minor in range(8, 15)]
    monkeypatch.setattr(torch_matrix, "offered_releases", lambda _: offered)


def chosen(lines, asked="", stable=False, target=None):
    use = TorchUse(Entry.EMPTY, frozenset(), stable, target and TorchRelease(2, target), False)
    source = Source(Path(), None, "", lines, ["gpu"])
    variant = Variant(PythonVersion(12), "x86_64", None, ())
    return torch_matrix.choose_torch([use], source, torch_releases(asked) if asked else (), variant)


@pytest.mark.parametrize(
    ("lines", "asked", "held", "narrowing"),
    [
        (["torch>=2.11,<2.14"], "", "2.11,2.12,2.13", ""),
        (["numpy", "Torch ~= 2.12.1"], "", "2.12", ""),
        (["torch==2.11.0+cu130"], "", "2.11", ""),
        (["torch>=2.10,<=2.12,!=2.11.*"], "", "2.10,2.12", ""),
        (["torch>=2.11", "torch<2.13"], "2.11,2.12", "2.11,2.12", ""),
        (['torch==2.11.*; extra == "gpu"'], "", "2.11", ""),
        (
            ['torch==2.10.*; python_version < "3.12"', 'torch==2.12.*; python_version >= "3.12"'],
            "",
            "2.12",
            "",
        ),
        (["torch>=2.8,<2.14"], "2.10,2.13", "2.10,2.13", ">=2.10,<2.14,!=2.11.*,!=2.12.*"),
        (["torch>=2.12"], "", "2.12,2.13,2.14", ">=2.12,<2.15"),
        (["torch~=2.12,!=2.13.*"], "", "2.12,2.14", ">=2.12,<2.15,!=2.13.*"),
        (["torch>=2.12,<3"], "2.12,2.13", "2.12,2.13", ">=2.12,<2.14"),
    ],
)
def test_the_requirement_says_which_releases(lines, asked, held, narrowing):
    choice = chosen(lines, asked)
    assert str(choice) == held
    assert choice.narrowing == narrowing


@pytest.mark.parametrize(
    ("lines", "options", "line"),
    [
        ([], {}, "torch>=2.10"),
        ([], {"asked": "2.12"}, "torch>=2.10"),
        (["torch>=2.4"], {}, "torch>=2.10"),
        (["torch<2.12"], {}, "torch>=2.10,<2.12"),
        (["torch"], {"stable": True}, "torch>=2.10"),
        (["torch>=2.10"], {"stable": True, "target": 11}, "torch>=2.11"),
    ],
)
def test_a_wheel_that_would_claim_more_is_refused_with_a_line_that_works(lines, options, line):
    with pytest.raises(ProjectError, match="claim more") as refusal:
        chosen(lines, **options)
    assert refusal.value.hint.endswith(f'dependencies = ["{line}"]')
    assert chosen([line], **options).releases


def test_the_wheels_requirement_has_each_bound_once():
    metadata = 'Requires-Dist: torch>=2.10,!=2.13.1,<3; os_name == "posix"\n\ntorch>=2'
    narrowed = torch_matrix.narrowed_metadata(metadata, ">=2.13,<2.15")
    assert narrowed == metadata.replace(">=2.10,!=2.13.1,<3", "!=2.13.1,<2.15,>=2.13")


def test_a_release_outside_the_requirement_is_refused():
    with pytest.raises(ProjectError, match=r"leaves out PyTorch 2\.10"):
        chosen(["torch>=2.11,<2.13"], "2.10")


def released(project, *arguments):
    for name in ("auditwheel", "rattler", "torch", "twine", "remotezip"):
        need_module(name)
    done = cuwheel("release", "-v", "-C", "archs=75", *arguments, cwd=project.root)
    (wheel,) = project.root.glob("dist/*.whl")
    return Built(Path(shutil.copy(wheel, project.output_folder())), done.stderr), done.stdout


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("several") / "project")
    project.configure('dependencies = ["torch>=2.10"]').write(
        {
            "_C.cpp": sources.REGISTERED,
            "_cpp/C/kernel.cu": KERNEL,
            "_bound.cpp": sources.PYBIND11,
            "_ops.cpp": sources.FUNCTIONS,
            "_stable.cpp": sources.STABLE,
        }
    )
    text = (project.root / "pyproject.toml").read_text()
    project.write({"/pyproject.toml": text.replace("requires = []", 'requires = ["torch"]')})
    releases = f"{OLDEST_TORCH},{INSTALLED},{NEWEST_TORCH}"
    return released(project, "--python", PYTHON, "--torch", releases, "-C", "cxx-flags=-O0")


@pytest.mark.slow
def test_one_wheel_holds_the_oldest_and_the_newest_release_for_both_majors(several):
    built, _ = several
    stems = [f"torch2_{x.minor}" for x in (OLDEST_TORCH, *torch_releases(INSTALLED), NEWEST_TORCH)]
    expected = [f"{module}/{stem}.so" for module in ("_C", "_bound", "_ops") for stem in stems]
    expected += ["_stable/torch2_10_on.so", "_C/libpkg._C.gpu_code.so"]
    binaries = {name for name in built.names if ".so" in name}
    assert binaries == {f"pkg/cu{major}/{name}" for major in (12, 13) for name in expected}
    top = {entry.name for entry in (built.site / "pkg").iterdir()} - {"__pycache__"}
    assert top == {"__init__.py", "_version.py", "cu12", "cu13"}
    metadata = next(built.site.glob("*.dist-info/METADATA")).read_text()
    required = Requirement(re.search("Requires-Dist: (torch.*)", metadata)[1])
    allowed = allowed_releases(required.specifier)
    assert allowed == [OLDEST_TORCH, *torch_releases(INSTALLED), NEWEST_TORCH]


@pytest.mark.slow
def test_the_sdist_stays_open_to_later_releases_and_says_that_its_wheels_differ(several):
    built, _ = several
    with tarfile.open(next(built.wheel.parents[1].glob("project/dist/*.tar.gz"))) as archive:
        lines = archive.extractfile("pkg-1.0/PKG-INFO").read().decode().splitlines()
    assert "Requires-Dist: torch>=2.10" in lines
    assert "Dynamic: requires-dist" in lines
    assert "Dynamic: provides-extra" in lines


@pytest.mark.slow
def test_a_newer_pytorch_is_told_the_command_that_builds_for_it(several, tmp_path):
    built, _ = several
    path = f"{claimed_torch(tmp_path, '2.40.0', '13.0')}:{built.site}"
    code = "try:\n    import pkg._C\nexcept ImportError as error:\n    print(error)"
    command = "pip install --force-reinstall --no-deps --no-cache-dir --no-binary pkg pkg==1.0"
    assert built.output(code, PYTHONPATH=path).endswith(f"for this PyTorch with `{command}`")


@pytest.mark.slow
def test_no_source_is_compiled_more_often_than_it_must_be(several):
    built, _ = several
    steps = [*built.ran, *built.cached]
    assert sum("kernel.cu" in title for title in steps) == 6
    assert sum("kernel.cu" in title for title in built.ran) <= 2
    assert sum(title.startswith("c++ _bound.cpp") for title in built.ran) <= 3
    assert not re.search(r"^cuwheel: installing.*torch", built.log, re.M)


@pytest.mark.slow
def test_the_table_says_which_combinations_ran(several):
    _, table = several
    assert re.search(
        rf"imports under {INSTALLED}\S+ \(cu1.*\); not {OLDEST_TORCH}, {NEWEST_TORCH}", table
    )


@pytest.mark.slow
def test_the_selector_follows_pytorch_without_importing_it(several, tmp_path):
    built, _ = several
    code = "import pkg, sys; print(pkg.__cuda_major__, 'torch' in sys.modules, pkg.__cuda_reason__)"
    for version, cuda in (("2.10.0+cu128", "12.8"), ("2.11.0", "13.0")):
        path = f"{claimed_torch(tmp_path, version, cuda)}:{built.site}"
        expected = f"{cuda[:2]} False the installed PyTorch is built for CUDA {cuda}"
        assert built.output(code, PYTHONPATH=path) == expected


@pytest.mark.slow
def test_the_stable_abi_gives_one_wheel_and_a_whole_pytorch_tests_it(project):
    project.write({"_C.cpp": sources.STABLE, "_cpp/C/kernel.cu": KERNEL}).configure(
        'dependencies = ["torch>=2.10", "iniconfig"]\n[tool.cuwheel]\nlimited-api = "3.11"'
    )
    built, table = released(project, "--python", PYTHON, "--test-torch", INSTALLED)
    binaries = {name for name in built.names if ".so" in name}
    assert binaries == {f"pkg/cu{major}/_C/torch2_10_on.abi3.so" for major in (12, 13)}
    assert re.search(rf" 2\.10\+ +imports under {INSTALLED}", table)


WITH_OR_WITHOUT_CUDA = """\
#include <c10/macros/Macros.h>
#ifndef CUWHEEL_WITH_CUDA
int value() { return 0; }
#endif
"""
OPTIONAL = """\
dependencies = ["torch>=2.10"]
[tool.cuwheel]
cuda = "optional"
modules."pkg._m".without-cuda = "host-only"
modules.only_gpu.sources = ["only_gpu.cpp", "src/pkg/_cpp/m/kernel.cu"]
"""


@pytest.fixture(scope="module")
def optional(tmp_path_factory):
    """Two Pythons of a project whose CUDA is optional. Its kernel reads both kinds of header."""
    project = Project(tmp_path_factory.mktemp("optional") / "project").configure(OPTIONAL)
    project.write(
        {
            "_m.cpp": plain_module() + WITH_OR_WITHOUT_CUDA,
            "_cpp/m/kernel.cu": f"#include <Python.h>\n#include <torch/version.h>\n{KERNEL}",
            "/only_gpu.cpp": plain_module("only_gpu"),
        }
    )
    for name in ("auditwheel", "rattler", "torch", "twine", "remotezip"):
        need_module(name)
    other = "3.12" if PYTHON == "3.11" else "3.11"
    arguments = ("--python", f"{PYTHON},{other}", "--torch", INSTALLED, "-C", "archs=75")
    done = cuwheel("release", *arguments, cwd=project.root)
    (wheel,) = project.root.glob(f"dist/*-cp{PYTHON.replace('.', '')}-*.whl")
    return Built(Path(shutil.copy(wheel, project.output_folder())), done.stderr), done.stdout


@pytest.mark.slow
def test_optional_cuda_gives_a_cpu_tree_that_a_cpu_build_of_pytorch_takes(optional, tmp_path):
    built, table = optional
    assert re.search(rf"imports under {INSTALLED}\S+ \((cpu )?cu1", table)
    assert "and one for the CPU" in cuwheel("check", built.wheel).stdout
    code = "import pkg; print(pkg.__cuda_major__, pkg.__cuda_reason__)"
    path = f"{claimed_torch(tmp_path, '2.13.0+cpu', None)}:{built.site}"
    assert built.output(code, PYTHONPATH=path) == "0 the installed PyTorch has no CUDA"
    code = "import pkg._m; print(pkg._m.get())"
    assert built.output(code, PKG_CUDA_MAJOR="cpu") == "0"
    assert built.output(code, PKG_CUDA_MAJOR="13") == "13"
    code = "try:\n    import only_gpu\nexcept ModuleNotFoundError as error:\n    print(error)"
    assert "'only_gpu' in the CPU build" in built.output(code, PYTHONPATH=path)


@pytest.mark.slow
def test_a_second_python_shares_the_gpu_code_of_the_first(optional):
    built, _ = optional
    whole = [title for title in built.ran if re.fullmatch(r"nvcc .*kernel.cu for \S+ \S+", title)]
    assert len(whole) == 4  # Two modules and two majors.
    assert sum(title.endswith("(host half)") for title in built.ran) == 4


@pytest.mark.slow
def test_at_cuda_compiles_against_fetched_headers_alone(project, cuda12):
    need_module("remotezip")
    releases = f"{OLDEST_TORCH},{NEWEST_TORCH}"
    cuwheel("toolkit", "install", "--torch", releases)
    built = project.write({"_C.cpp": sources.CALLS_CUDA}).build(
        cuda="12", torch=releases, cxx_flags="-O0"
    )
    assert len([name for name in built.names if name.endswith(".so")]) == 2
