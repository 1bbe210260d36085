"""No message shows a password, a token or a signature."""

import sys

import pytest

from cuwheel._console import credentials
from cuwheel._console.messages import say
from support.projects import cuwheel, run


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a @ https://me:pw@host/a.whl, b", "a @ https://****@host/a.whl, b"),
        ("git+https://token@host/a.git@v1", "git+https://****@host/a.git@v1"),
        ("proxy http://me:p@s/s#@host:3128", "proxy http://****@host:3128"),
        ("(https://host/t/ab-12/conda-forge)", "(https://host/t/****/conda-forge)"),
        ("'https://host/a?sig=x%2F&n=1#sha256=0'", "'https://host/a?sig=****&n=****#sha256=0'"),
        ("with url: /a.whl?Signature=x (Caused", "with url: /a.whl?Signature=**** (Caused"),
    ],
)
def test_each_form_is_hidden(capsys, text, shown):
    say(text)
    assert capsys.readouterr().err == f"{shown}\n"


@pytest.mark.parametrize(
    "text", ["/home/t/a.cu:1: x ? a : b", "file:///t/me@work/a", "https://host:8080/a.git@v1"]
)
def test_other_text_stays(text):
    assert credentials.without_credentials(text) == text


def test_a_known_secret_is_hidden_outside_its_address_too(monkeypatch):
    monkeypatch.setattr(credentials, "_secrets", set())
    credentials.note_credentials("https://me:made%20up@host/t/made-up-token/simple")
    text = "made up, made%20up, /t/made-up-token/simple"
    assert credentials.without_credentials(text) == "****, ****, /t/****/simple"


def test_a_traceback_of_the_command_hides_them():
    code = """if True:
        from cuwheel._cli import cache, main
        cache.run = lambda _: int("https://me:" + "made-up@host")
        main.main(["cache", "clear"])
    """
    message = run(sys.executable, "-c", code, status=1).stderr
    assert message.startswith("Traceback")
    assert message.endswith("'https://****@host'\n")


def test_a_release_refuses_a_password_that_the_sdist_would_publish(project):
    pyproject = project.root / "pyproject.toml"
    requirement = "['tool @ https://me:made-up@index.invalid/tool-1-py3-none-any.whl']"
    pyproject.write_text(pyproject.read_text().replace("[]", requirement))
    log = cuwheel("release", project.root, status=1).stderr
    assert "credentials in the address of tool" in log
    assert "made-up" not in log
