"""Run the commands of the workflows that ``cuwheel init`` writes, in order, as GitHub would.

Loopback servers stand for PyPI, Pages and a release's files. Small scripts stand for ``gh`` and
for the programs that would change this machine.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from support.needs import need_program
from support.projects import Project, cuwheel, plain_module, returning, run
from support.releases import need_release_tools
from support.static_server import NOISE, install, packaging_wheel, serving

GH = """#!/bin/sh
case "$1 $2" in
  "release view") test -d "$RELEASES/$3" ;;
  "release create") mkdir -p "$RELEASES/$3" ;;
  "release upload") tag=$3; shift 3
    for file; do [ "$file" = --clobber ] || cp "$file" "$RELEASES/$tag"; done ;;
  "api --method") git archive HEAD | tar -x -C "$PAGES" ;;
  *) exit 1 ;;
esac
"""
GIT = (
    "git",
    "-c",
    "user.name=a",
    "-c",
    "user.email=a@example.org",
    "-c",
    "protocol.file.allow=always",
)


@pytest.mark.parametrize("options", [(), ("--shards", "3"), ("--binding", "torch")])
def test_actionlint_passes_it(tmp_path, options):
    cuwheel("init", tmp_path / "pkg", *options)
    run(need_program("actionlint"), tmp_path / "pkg/.github/workflows/release.yml")


class GitHub:
    def __init__(self, top, url, tag):
        self.top, self.url, self.tag = top, url, tag
        self.runners = 0
        for name, script in (("gh", GH), ("pip", "#!/bin/sh\n"), ("sudo", "#!/bin/sh\n")):
            (top / "programs").mkdir(exist_ok=True)
            (top / "programs" / name).write_text(script)
            (top / "programs" / name).chmod(0o755)

    def run_workflow(self, text):
        """Its jobs stand in the order of their needs."""
        workflow = yaml.safe_load(
            text.replace("https://${{ github.repository_owner }}.github.io", self.url)
        )
        done = []
        del workflow["jobs"]["windows"]  # tests/windows runs its commands.
        for name, job in workflow["jobs"].items():
            assert job.get("needs") == (done[-1] if done else None)
            numbers = job.get("strategy", {}).get("matrix", {}).get("number", [0])
            for number in numbers:
                self.run_job(
                    job,
                    workflow["env"],
                    {"matrix.number": number, "strategy.job-total": len(numbers)},
                )
            done.append(name)

    def run_job(self, job, common, values):
        self.runners += 1
        home = self.top / f"runner{self.runners}"
        work = home / "work"
        work.mkdir(parents=True)
        values |= {
            "runner.temp": home,
            "github.event.repository.name": "pages",
            "github.token": "t",
        }

        def filled(table):
            return {
                k: re.sub(r"\$\{\{ (.+?) \}\}", lambda m: str(values[m[1]]), str(v))
                for k, v in table.items()
            }

        variables = filled(common | job.get("env", {})) | {
            "PATH": os.pathsep.join(
                [str(self.top / "programs"), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "CUWHEEL_CACHE_DIR": home / "cache",
            "RUNNER_TEMP": home,
            "GITHUB_REF_NAME": self.tag,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": "me/pkg",
            "RELEASES": self.top / "web/me/pkg/releases/download",
            "PAGES": self.top / "web/pages",
        }
        for step in job["steps"]:
            action = step.get("uses", "").partition("@")[0]
            if step.get("if") == "github.event_name != 'push'" or action in (
                "actions/cache",
                "actions/setup-python",
            ):
                continue
            if action:
                self.act(action, filled(step.get("with", {})), work)
            else:
                run(
                    "bash",
                    "-e",
                    "-c",
                    step["run"],
                    cwd=work,
                    env=variables | filled(step.get("env", {})),
                )

    def act(self, action, given, work):
        artifacts = self.top / "artifacts"
        if action == "actions/checkout":
            more = ["--recurse-submodules"] if given.get("submodules") else []
            run(
                *GIT,
                "clone",
                "--branch",
                given.get("ref", self.tag),
                *more,
                self.top / "origin",
                work,
            )
        elif action == "actions/upload-artifact":
            (artifacts / given["name"]).mkdir(parents=True)
            path = work / given["path"]
            for file in path.iterdir() if path.is_dir() else path.parent.glob(path.name):
                shutil.copy(file, artifacts / given["name"])
        elif action == "actions/download-artifact":
            for folder in artifacts.glob(given.get("name") or given["pattern"]):
                shutil.copytree(folder, work / given["path"], dirs_exist_ok=True)
        else:
            assert action == "pypa/gh-action-pypi-publish"
            run(sys.executable, "-m", "twine", "check", *work.glob("dist/*"))
            cuwheel(
                "index",
                *work.glob("dist/*"),
                packaging_wheel(self.top),
                "-o",
                self.top / "web/pypi",
            )


def repository(top, options, table):
    """Push a project whose one source lies in a submodule, and return its workflow."""
    (top / "sub").mkdir()
    (top / "sub/value.cpp").write_text(returning(42))
    project = Project(top / "project").write({"_m.cpp": plain_module()})
    settings = '[tool.cuwheel.modules."pkg._m"]\nsources = ["sub/value.cpp"]\n'
    project.write({"noise.py": NOISE})
    project.configure(
        f'{settings}[tool.cuwheel.release]\npython = "3.{sys.version_info.minor}"\n{table}'
    )
    cuwheel("init", project.root, *options)
    for folder in (top / "sub", project.root):
        run(*GIT, "init", "-b", "main", cwd=folder)
        if folder == project.root:
            run(*GIT, "submodule", "add", top / "sub", "sub", cwd=folder)
        run(*GIT, "add", ".", cwd=folder)
        run(*GIT, "commit", "-m", "Start", cwd=folder)
    for words in (
        "tag v1.0",
        "tag v1.1",
        "switch --orphan gh-pages",
        "commit --allow-empty -m Start",
    ):
        run(*GIT, *words.split(), cwd=project.root)
    run(*GIT, "clone", "--bare", project.root, top / "origin")
    return run(*GIT, "show", "main:.github/workflows/release.yml", cwd=project.root).stdout


@pytest.mark.slow
@pytest.mark.parametrize("shards", [0, 2])
def test_a_pushed_tag_ends_in_a_wheel_that_installs(tmp_path, shards):
    need_release_tools()
    need_program("curl")
    options, table = (("--shards", shards), 'size-limit = "20kB"') if shards else ((), "")
    workflow = repository(tmp_path, options, table)
    (tmp_path / "web/pages").mkdir(parents=True)
    with serving(tmp_path / "web") as web:
        GitHub(tmp_path, web.url, "v1.0").run_workflow(workflow)
        install("pip", f"{web.url}/pypi", tmp_path / "site", "pkg")
    assert (
        run(
            sys.executable, "-c", "import pkg._m as m; print(m.get())", cwd=tmp_path / "site"
        ).stdout
        == "42\n"
    )
    assert any("releases/download/v1.0" in path for path in web.requests) == bool(shards)
    assert (tmp_path / "artifacts/times/cuwheel-shard-times.json").exists() == bool(shards)


@pytest.mark.slow
def test_another_versions_tag_publishes_nothing(tmp_path):
    need_release_tools()
    workflow = repository(tmp_path, (), "")
    with pytest.raises(AssertionError, match=r"the tag is v1\.1"):
        GitHub(tmp_path, "", "v1.1").run_workflow(workflow)
    assert not (tmp_path / "web").exists()
