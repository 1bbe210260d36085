"""No archive gains a file that git ignores or the project excludes."""

import random
import shutil
import tarfile

import pytest

from cuwheel._project.ignored import ignored_among
from support.needs import need_program
from support.projects import plain_module, returning, run

GENERATE = "[tool.cuwheel]\ngenerate = [['{python}', 'gen.py', '{generated}']]\n"
SOURCE = """\
// Never include "secrets.toml" in a commit.
#define ENV_FILE ".env"
#define OTHER "local.h"
#ifdef USER_CONFIG
#include USER_CONFIG
#endif
"""
PRIVATE = [
    *("/.env", "/.env.template", "/my_tokens.py", "/deploy.j2", "/LICENSE.key", "/inc/local.h"),
    *("secrets.toml", "license.key", "private.h", "private.pyi", "_include/credentials"),
    *("_cpp/unused/private.cuh", "/LICENSE_KEY", "/AUTHORS.private", "/tests/test_local.py"),
]


def git(project, *words):
    return run(need_program("git"), *words, cwd=project.root).stdout


def names_in_sdist(project, env=None):
    folder = project.output_folder()
    name, log = project.hook("build_sdist", folder, env=env)
    with tarfile.open(folder / name) as archive:
        return {each.partition("/")[2] for each in archive.getnames()}, log


@pytest.mark.parametrize("way", ["git", "git's exclude", "no repository", "no git", "MANIFEST.in"])
def test_no_guess_adds_a_private_file(project, way):
    project.configure(GENERATE + "include-dirs = ['inc']\n")
    project.write({"_m.cpp": SOURCE + plain_module() + returning(1), "/gen.py": "import helper"})
    project.write({"/helper.py": "", "public.h": "", "/inc/LICENSE.MIT": ""})
    project.write(dict.fromkeys(PRIVATE, "made-up"))
    (project.package / "link.h").symlink_to("../../.env")
    project.write({"/../outside.txt": "made-up", "/COPYING": ""})
    for name in ("inc/out.h", "out.py"):
        (project.root / name).symlink_to(project.root.parent / "outside.txt")
    leaves = [name.rpartition("/")[2] for name in PRIVATE]
    if "git" in way:
        git(project, "init")
    if way == "MANIFEST.in":
        project.write({"/MANIFEST.in": f"global-exclude {' '.join(leaves)}\r\n"})
    else:
        file = "/.git/info/exclude" if way == "git's exclude" else "/.gitignore"
        project.write({file: "\ufeff" + "\r\n".join(leaves)})

    names, _ = names_in_sdist(project, {"PATH": "/nowhere"} if way == "no git" else None)
    assert {name.rpartition("/")[2] for name in names} & {
        *leaves,
        "link.h",
        "out.h",
        "out.py",
    } == set()
    assert {"gen.py", "helper.py", "src/pkg/public.h", "inc/LICENSE.MIT", "COPYING"} <= names
    if way == "git":
        built = project.build()
        assert built.names == {"pkg/__init__.py", "pkg/_m.so", "pkg/public.h"}
        assert built.log.count("the wheel leaves out") == 1
        licences = [path.name for path in built.site.glob("*.dist-info/licenses/*")]
        assert licences == ["COPYING"]


def test_a_comment_a_name_or_an_unrelated_macro_adds_no_file_even_if_nothing_is_ignored(project):
    project.write({"_m.cpp": SOURCE + plain_module(), "/gen.py": ""}).configure(GENERATE)
    project.write(dict.fromkeys(["/.env", "/.env.template", "secrets.toml", "license.key"], ""))
    names, _ = names_in_sdist(project)
    assert [name for name in names if name.endswith((".env", ".template", ".key"))] == []
    assert "src/pkg/secrets.toml" not in names


@pytest.mark.parametrize(
    ("toml", "files"),
    [
        ("", {"_cpp/m.cpp": '#include "../../../private.h"'}),
        ("", {"_cpp/m.cpp": '#define A "../../../private.h"\n#define B A\n#include B'}),
        ("defines = ['X']", {"_cpp/m.cpp": '#ifdef X\n#include "../../../private.h"\n#endif'}),
        ("", {"_cpp/m.cpp": r'asm(".incbin \"private.h\"");'}),
        ("", {"_n.pyx": 'cdef extern from "../../private.h":\n    pass'}),
        ("cxx-flags = ['-include', 'private.h']", {}),
        ("link-flags = ['-Wl,--version-script=private.h']", {}),
        ("generate = [['{python}', 'gen.py']]", {"/gen.py": "open('priv' + 'ate.h')"}),
        ("generate = [['cat', 'private.h']]", {}),
    ],
)
@pytest.mark.slow
def test_a_private_file_that_the_build_needs_stops_the_sdist(project, toml, files):
    project.configure(f"[tool.cuwheel]\n{toml}\n").write(files)
    project.write({"_m.cpp": plain_module(), "/private.h": "", "/.gitignore": "private.h"})
    folder = project.output_folder()
    _, log = project.hook("build_sdist", folder, status=1)
    assert "\n  private.h: git ignores it\n" in log
    assert list(folder.iterdir()) == []

    project.write({"/MANIFEST.in": "include private.h"})
    assert "private.h" in names_in_sdist(project)[0]


def test_an_optional_private_header_and_an_excluded_module_are_left_out_with_a_warning(project):
    optional = '#if __has_include("local.h")\n#include "local.h"\n#else\n#define V 1\n#endif\n'
    project.write({"_m.cpp": optional + plain_module() + returning("V"), "local.h": "#define V 2"})
    project.write({"extra.py": "", "/MANIFEST.in": "exclude src/pkg/extra.py src/pkg/local.h"})
    names, log = names_in_sdist(project)
    assert names & {"src/pkg/extra.py", "src/pkg/local.h"} == set()
    assert "MANIFEST.in leaves out src/pkg/extra.py" in log
    assert "the script names: src/pkg/local.h" in log
    assert project.unpacked_sdist().build().value() == 1


def test_git_decides_for_tracked_files_clones_and_projects_in_an_ignored_folder(project, tmp_path):
    project.write({"/.gitignore": "*.h\n/fetched/", "added.h": "", "other.h": ""})
    project.write({"/fetched/a.cuh": "", "/module/.gitignore": "b.cuh", "/module/b.cuh": ""})
    project.write({"/module/c.h": ""})
    for folder in (".", "fetched", "module"):
        git(project, "init", folder)
    git(project, "add", "--force", "src/pkg/added.h")
    files = [path.relative_to(project.root) for path in project.root.rglob("*.*h")]
    ignored = {path.name for path in ignored_among(project.root, files)}
    assert ignored == {"other.h", "a.cuh", "b.cuh"}

    inner = shutil.copytree(project.root / "src", project.root / "vendor.h/src").parent
    (inner / "pyproject.toml").touch()
    assert ignored_among(inner, [path for path in files if path.parts[0] == "src"]) == set()


def test_without_git_the_ignore_files_mean_what_they_mean_to_git(tmp_path):
    chance = random.Random(7)
    names = ["a", "b.c", "a b", "#x", "!y", "[z]"]
    words = ["a", "b.c", "*", "**", "*.c", "?", "[a-b]*", "[!a]*", "a\\ b", "\\#x", "\\!y", "\\[z]"]
    for number in range(25):
        root = tmp_path / str(number)
        files = []
        for _ in range(12):
            file = root.joinpath(*chance.choices(names[:3], k=chance.randrange(3)), "f")
            file = file.with_name("f" + chance.choice(names)) if chance.random() < 0.5 else file
            file.parent.mkdir(parents=True, exist_ok=True)
            for each in (file, file.with_name(chance.choice(names[3:]))):
                each.touch()
                files.append(each.relative_to(root))
        for folder in {root, (root / chance.choice(files)).parent}:
            lines = []
            for _ in range(4):
                glob = "/".join(chance.choices(words, k=chance.choice([1, 1, 2, 3])))
                start, end = chance.choice(["", "", "!", "/"]), chance.choice(["", "", "/", "  "])
                lines.append(start + glob + end)
            (folder / ".gitignore").write_text("\n".join(lines))
        ours = ignored_among(root, files)
        run(need_program("git"), "init", root)
        listed = run("git", "ls-files", "-z", "--others", "--exclude-standard", cwd=root).stdout
        assert {str(file) for file in ours} == set(map(str, files)) - set(listed.split("\0"))
