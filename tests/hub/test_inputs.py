"""What the command refuses, and what it leaves alone."""

import codecs
import tempfile
from pathlib import Path

import pytest

from cuwheel._kernels.hub.given_source import read_source
from support.needs import need_nvcc
from support.projects import run

KERNEL = "__global__ void fill(float* x) { *x = 1; }"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "fill.cu").write_text(KERNEL)
    return tmp_path / "fill.cu"


@pytest.mark.parametrize(
    ("name", "valid"),
    [
        ("My_Kernel", "my-kernel"),
        ("FusedAdd", "fused-add"),
        ("ReLU", "relu"),
        ("2d conv", "kernel-2d-conv"),
        ("x", "kernel-x"),
        ("größe-", "grosse"),
        ('../a"${b}', "a-b"),
        ("relu\n", "relu"),
        ("", "kernel"),
        ("torch", "kernel-torch"),
        ("class", "kernel-class"),
    ],
)
def test_an_invalid_name_gets_its_valid_spelling(refusal, source, name, valid):
    assert refusal(source, name=name).endswith(f"hint: write {valid}\n")


@pytest.mark.parametrize("text", ["relu", "a/b/c", 'me/x"\n[torch]', "me/{{x}}", "me/..", "me/"])
def test_an_invalid_repository_is_refused(refusal, source, text):
    assert "write OWNER/my-ops" in refusal(source, "--repo-id", text)


def test_a_license_is_an_identifier(refusal, source):
    assert "such as MIT" in refusal(source, "--license", 'MIT"\nname = "x')


@pytest.mark.parametrize(
    "content",
    [
        b'CUDA_SRC = """a\nb"""',
        b'import absent\nCUDA_SRC: str = ("a" "\\n") + r"b"',
        codecs.BOM_UTF8 + b'CUDA_SRC = """a\r\nb"""\r\n',
        b'# coding: latin-1\n# \xe4\nOTHER = CUDA_SRC = "a\\nb"',
    ],
)
def test_cuda_src_is_read_as_python_would(tmp_path, content):
    (tmp_path / "k.py").write_bytes(content)
    assert read_source(tmp_path / "k.py", (), ()).text == "a\nb"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cuda_source = 'x'", "does not assign CUDA_SRC"),
        ("CUDA_SRC = open('k.cu').read()", "k.py:1: only running the file"),
        ("N = 1\nCUDA_SRC = f'{N}'", "k.py:2: only running the file"),
        ("if True:\n    CUDA_SRC = 'x'", "at the top level"),
        ("CUDA_SRC = 'x'\nCUDA_SRC += 'y'", "on lines 1, 2"),
        ("CUDA_SRC = (", "is not valid Python"),
        ('\n\nCUDA_SRC = """\nwrong;\n"""', "k.py(4): error"),
        ("CUDA_SRC = 'int host();'", "defines no __global__ function"),
        (
            "CUDA_SRC = 'struct Box { int n; }; __global__ void f(Box box) {}'",
            "its parameter `box` is a Box",
        ),
    ],
)
def test_a_source_that_cannot_be_exported_says_why(refusal, tmp_path, text, message):
    (tmp_path / "k.py").write_text(text)
    assert message in refusal(tmp_path / "k.py")


def test_a_wrong_path_says_what_is_expected(refusal, tmp_path):
    (tmp_path / "k.txt").touch()
    assert "a .py that assigns CUDA_SRC" in refusal(tmp_path / "k.txt")
    assert "no such file" in refusal(tmp_path / "absent.py")
    assert "holds no .cu" in refusal(tmp_path)


@pytest.mark.parametrize(("header", "hint"), [("a b.h", "ASCII letters"), ("part.cu", "to .cuh")])
def test_a_header_that_the_builder_would_trip_on_is_refused(refusal, source, header, hint):
    source.with_name(header).touch()
    source.write_text(f'#include "{header}"\n{KERNEL}')
    assert hint in refusal(source)


@pytest.mark.slow
def test_a_file_as_windows_saves_it_with_headers_from_elsewhere(export, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/value.h").write_text("#define VALUE sizeof TEXT")
    (tmp_path / "include/old.h").write_text("#error")
    source = tmp_path / "my kernel;1.cu"
    lines = ["#include <value.h>", "#if __CUDACC_VER_MAJOR__ < 9", "#include <old.h>", "#endif"]
    lines.append("__global__ void size(int* out) { *out = VALUE; }  // no newline follows")
    source.write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    exported = export(source, tmp_path / "out", "-I", tmp_path / "include", '-DTEXT="a;${b}"')
    table = exported.settings["kernel"]["my_ops"]
    names = ["include/old.h", "include/value.h", "my_kernel_1.cu"]
    assert table["src"] == [f"my_ops_cuda/{name}" for name in names]
    assert "my_ops_cuda/include" in table["include"]
    assert (exported.folder / table["src"][-1]).read_text().startswith('#define TEXT "a;${b}"\n')


@pytest.mark.slow
def test_only_force_writes_over_and_other_files_stay(export, source, tmp_path, capsys):
    """The output lies inside the source folder, and must not be taken for more source."""
    folder = export(tmp_path, tmp_path).folder
    card, first = (folder / "CARD.md"), (folder / "build.toml").read_text()
    (folder / "notes.txt").write_text("mine")
    card.unlink()
    card.symlink_to(folder / "notes.txt")
    with pytest.raises(RuntimeError, match="export failed"):
        export(tmp_path, tmp_path)
    assert "pass --force" in capsys.readouterr().err
    assert card.read_text() == "mine"

    (folder / "build/old-variant").mkdir(parents=True)
    (folder / "build/old-variant/metadata.json").touch()
    (folder / "my_ops_cuda/old.cu").touch()
    export(tmp_path, tmp_path, "--force")
    warnings = capsys.readouterr().err
    assert "still holds old-variant" in warnings
    assert "still holds my_ops_cuda/old.cu" in warnings
    assert "fill(Tensor(a!) x" in card.read_text()
    assert (folder / "notes.txt").read_text() == "mine"
    assert (folder / "build.toml").read_text() == first


def test_even_force_does_not_write_over_the_source(export, tmp_path, capsys):
    source = tmp_path / "my-ops/my_ops_cuda/fill.cu"
    source.parent.mkdir(parents=True)
    source.write_text(KERNEL)
    with pytest.raises(RuntimeError, match="export failed"):
        export(source, tmp_path, "--force")
    assert "write over its source" in capsys.readouterr().err
    assert source.read_text() == KERNEL


def test_a_cpp_is_not_left_out_silently(export, source, tmp_path, capsys):
    source.with_suffix(".cpp").touch()
    export(source, tmp_path / "out")
    assert "fill.cpp is left out" in capsys.readouterr().err


@pytest.mark.slow
def test_nvcc_flags_reach_the_compiler_and_the_builder(export, refusal, source, tmp_path):
    source.write_text(f"#ifndef __CUDACC_RDC__\n#error no flag\n#endif\n{KERNEL}")
    assert "no flag" in refusal(source)
    flags = ["-rdc=true", "-O3"]
    exported = export(source, tmp_path / "out", f"--nvcc-flags={' '.join(flags)}")
    assert exported.settings["kernel"]["my_ops"]["cuda-flags"] == flags


@pytest.mark.slow
def test_no_path_among_the_flags_reaches_the_builder(export, refusal, source, monkeypatch):
    monkeypatch.chdir(source.parent)
    Path("include").mkdir()
    Path("include/value.h").write_text("static_assert(A + B == 3);")
    source.write_text(f"#include <value.h>\n{KERNEL}")
    exported = export(source, "out", "--nvcc-flags=-I include -O3 -DA=1,B=2")
    table = exported.settings["kernel"]["my_ops"]
    assert table["cuda-flags"] == ["-O3"]
    assert "my_ops_cuda/include" in table["include"]
    assert (exported.folder / "my_ops_cuda/fill.cu").read_text().startswith("#define A 1\n")
    for flags in ("-include include/value.h", "-Xcompiler -Iinclude", "-L/absent"):
        assert "the kernel builder will not have" in refusal(source, f"--nvcc-flags={flags}")


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["CUWHEEL_NVCC_FLAGS", "CUWHEEL_CXX_FLAGS"])
def test_a_folder_from_a_variable_is_copied_and_not_named(export, source, monkeypatch, variable):
    # As far from the source as a home folder is, so that the two share little of their paths.
    with tempfile.TemporaryDirectory(prefix="private-") as far:
        Path(far, "library/detail").mkdir(parents=True)
        Path(far, "library/detail/value.h").write_text("static_assert(A == 1);")
        source.write_text(f"#include <detail/value.h>\n{KERNEL}")
        monkeypatch.setenv(variable, f"-I{far}/library -DA=1")
        exported = export(source, source.parent / "out")
    for file in filter(Path.is_file, exported.folder.rglob("*")):
        shown = f"{file.relative_to(exported.folder)} {file.read_text()}"
        assert "private-" not in shown
        assert source.parent.name not in shown
    table = exported.settings["kernel"]["my_ops"]
    (copy,) = (name for name in table["src"] if name.endswith(".cu"))
    run(need_nvcc(), "-E", *(f"-I{each}" for each in table["include"]), copy, cwd=exported.folder)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CUWHEEL_NVCC_FLAGS", "-include {}/value.h"),
        ("CUWHEEL_NVCC_FLAGS", "-Xcompiler=-ffile-prefix-map={}=."),
        ("CUWHEEL_NVCC_FLAGS", "-Xlinker -rpath,{}"),
        ("CUWHEEL_NVCC_FLAGS", "-Xcompiler -DPLACE={}"),
        ("CUWHEEL_NVCC_FLAGS", "-Xptxas=-v,--options-file={}/absent"),
        ("CUWHEEL_NVCC_FLAGS", "-DPLACE={}"),
        ("CUWHEEL_DEFINES", "'PLACE=\"{}/value.h\"'"),
        ("CUWHEEL_CXX_FLAGS", "-include {}/value.h"),
    ],
)
def test_any_other_path_from_a_variable_is_refused(
    refusal, source, monkeypatch, tmp_path_factory, variable, value
):
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "value.h").write_text("// empty")
    monkeypatch.setenv(variable, value.format(folder))
    assert "the kernel builder will not have" in refusal(source)


def test_an_include_by_an_absolute_path_is_refused(refusal, source):
    source.with_name("value.h").write_text("// empty")
    source.write_text(f'#include "{source.with_name("value.h")}"\n{KERNEL}')
    assert "the kernel builder will not have" in refusal(source)


@pytest.mark.slow
def test_a_copy_means_the_same_under_the_builders_flags(export, source, tmp_path):
    check = "#if defined(CUDA_KERNEL) || defined(USE_CUDA)\n#error\n#endif"
    source.write_text(f"{check}\n{KERNEL}\nvoid host() {{ (void)[] __device__ () {{}}; }}")
    copy = export(source, tmp_path / "out").folder / "my_ops_cuda/fill.cu"
    run(need_nvcc(), "-E", "-DCUDA_KERNEL", "-DUSE_CUDA=1", copy)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "no such file"), ("def", "not valid Python"), ("from __future__ import a", "remove")],
)
def test_python_that_would_not_import_is_refused(refusal, source, text, message):
    if text:
        source.with_name("more.py").write_text(text)
    assert message in refusal(source, "--python", source.with_name("more.py"))
