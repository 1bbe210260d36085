"""conda-forge's packages come from the user's mirror, here a server of the test's own."""

import json

import pytest

from cuwheel._toolchain.conda.condarc import PUBLIC_CHANNEL, configured_channel
from cuwheel._toolchain.conda.prefixes import install_packages
from cuwheel._toolchain.downloads import folder_for_this_run
from cuwheel.errors import ToolchainError
from support.mirrors import Mirror, files_with, without_settings
from support.needs import need_module

SERVER = "https://mirror.invalid"
CHANNEL = f"{SERVER}/conda-forge"
SECRET = "made-up-secret"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    need_module("rattler")
    mirror = Mirror()
    for name, value in without_settings(tmp_path, mirror).items():
        if value is None:
            monkeypatch.delenv(name)
        else:
            monkeypatch.setenv(name, str(value))
    mirror.offer_conda_package("tool")
    with mirror:
        yield mirror


@pytest.fixture
def condarc(mirror, tmp_path):
    def write(text, name=".condarc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")

    return write


@pytest.fixture
def install(tmp_path):
    def install():
        (tmp_path / "toolkits").mkdir(exist_ok=True)
        assert install_packages("a tool", ["tool"], tmp_path / "toolkits/tool") == {"tool": "7"}
        assert (tmp_path / "toolkits/tool/tool").read_text() == "mirrored"

    return install


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("channel_alias:", PUBLIC_CHANNEL),
        ("channels: [defaults, 'https://mirror.invalid/ours']", PUBLIC_CHANNEL),
        (f"\ufeffchannel_alias: {SERVER}/\r\n", CHANNEL),
        (f"custom_channels: {{conda-forge: '{SERVER}'}}", CHANNEL),
        (f"channels: [defaults, '{CHANNEL}/']", CHANNEL),
        (f"default_channels: ['{CHANNEL}']", CHANNEL),
        (f"mirrored_channels: {{conda-forge: ['{CHANNEL}']}}", CHANNEL),
        (f"custom_multichannels: {{conda-forge: ['{CHANNEL}']}}", CHANNEL),
        (f"channels: [defaults, '{CHANNEL}-remote']", f"{CHANNEL}-remote"),
        (f"channels: ['{SERVER}/all', nodefaults]", f"{SERVER}/all"),
    ],
)
def test_each_way_to_name_a_mirror(condarc, text, address):
    condarc(text)
    assert configured_channel().address == address


def test_each_file_of_conda_overrides_those_before_it(condarc, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "env"))
    monkeypatch.setenv("CONDARC", str(tmp_path / "named.yml"))
    names = "conda/.condarc xdg/conda/condarc .config/conda/condarc.d/a.yml .conda/condarc.d/a.yaml"
    names += " .conda/condarc.d/b.yaml .condarc env/.condarc env/condarc.d/a.yml named.yml"
    for name in names.split():
        condarc(f"channel_alias: {SERVER}/{name}", name)
        assert configured_channel().address == f"{SERVER}/{name}/conda-forge"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", SERVER)
    assert configured_channel().address == CHANNEL
    condarc(f"channel_alias: {SERVER}/final #!final", "conda/.condarc")
    assert configured_channel().address == f"{SERVER}/final/conda-forge"


@pytest.mark.parametrize(
    ("base", "own"),
    [
        (f"channels: ['{CHANNEL}']", "channels: [nvidia]"),
        (f"custom_channels: {{conda-forge: '{SERVER}'}}", "custom_channels: {nvidia: /nvidia}"),
        (f"mirrored_channels: {{conda-forge: ['{PUBLIC_CHANNEL}']}}", f"channel_alias: {SERVER}"),
    ],
)
def test_one_file_does_not_hide_the_mirror_of_another(condarc, base, own):
    condarc(base, "conda/.condarc")
    condarc(own)
    assert configured_channel().address == CHANNEL


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"channels: ['https://me:{SECRET}@x", r"\.condarc is not valid YAML at line 1"),
        ("- a list", r"\.condarc holds no"),
        ("custom_channels: [conda-forge]", r"\.condarc: custom_channels"),
        ("channel_alias: ${NOT_SET}", "not a whole URL"),
        ("channel_alias: mirror.invalid", "not a whole URL"),
        ("offline: True", "offline"),
        ("denylist_channels: [conda-forge]", "forbids"),
        ("allowlist_channels: [defaults]", "forbids"),
        ("ssl_verify: /no/such.pem", "does not exist"),
        ("remote_max_retries: many", "remote_max_retries"),
    ],
)
def test_settings_that_cannot_be_followed_are_named(mirror, condarc, install, text, cause):
    condarc(text)
    with pytest.raises(ToolchainError, match=cause) as refusal:
        install()
    assert SECRET not in str(refusal.value)
    assert mirror.asked == []


def test_a_folder_serves_as_a_mirror(mirror, condarc, install, tmp_path):
    (tmp_path / "mirror/conda-forge/noarch").mkdir(parents=True)
    for name, content in mirror.files.items():
        (tmp_path / "mirror/conda-forge/noarch" / name.rpartition("/")[2]).write_bytes(content)
    condarc(f"channel_alias: {(tmp_path / 'mirror').as_uri()}\noffline: true")
    install()


@pytest.mark.parametrize(
    ("form", "user", "secret"),
    [
        (f"http://me:{SECRET}%40@HOST", f"me:{SECRET}@", SECRET),
        (f"http://{SECRET}@HOST", f"{SECRET}:", SECRET),
        (f"http://HOST/t/{SECRET}", "", SECRET),
        ("http://HOST/madeUpToken12345/team", "", "madeUpToken12345"),
    ],
)
def test_a_credential_reaches_only_the_mirror(
    mirror, condarc, install, tmp_path, form, user, secret
):
    condarc(f"channel_alias: {form.replace('HOST', mirror.address)}")
    mirror.user, mirror.faults = user, {"tool-7": [403]}
    with pytest.raises(ToolchainError, match=f"(?s){mirror.address}.*403") as refusal:
        install()
    assert secret not in str(refusal.value)
    install()
    assert user or all(secret in path for path in mirror.asked)
    assert files_with(secret, tmp_path / "toolkits") == []
    assert files_with(secret, folder_for_this_run()) == []


def test_a_password_may_come_from_netrc(mirror, condarc, install, tmp_path):
    condarc(f"channel_alias: {mirror.url}")
    condarc(f"machine 127.0.0.1 login me password {SECRET}%40", ".netrc")
    mirror.user = f"me:{SECRET}%40"
    install()
    assert files_with(SECRET, tmp_path / "toolkits") == []


def test_a_mirror_with_no_index_is_named_by_its_own_address(mirror, condarc, install):
    condarc(f"channel_alias: {mirror.url}\nremote_max_retries: 0")
    mirror.files.clear()
    with pytest.raises(ToolchainError, match="404") as refusal:
        install()
    assert "mirror.invalid" not in str(refusal.value)


@pytest.mark.parametrize("fault", [503, "cut", "stall"])
@pytest.mark.parametrize("path", ["tool-7", "noarch/repodata.json"])
def test_a_download_that_fails_once_is_tried_again(mirror, condarc, install, path, fault):
    condarc(f"channel_alias: {mirror.url}\nremote_read_timeout_secs: 0.5\nremote_max_retries: 1")
    # The first two requests for an index look for a compressed one.
    mirror.faults = {path: [fault] if path == "tool-7" else [404, 404, fault]}
    install()
    assert mirror.faults == {path: []}


def test_a_stall_and_a_wrong_package_are_named(mirror, condarc, install):
    condarc(f"channel_alias: {mirror.url}\nremote_read_timeout_secs: 0.5\nremote_max_retries: 0")
    mirror.faults = {"tool-7": ["stall"]}
    with pytest.raises(ToolchainError, match="timed out: nothing of tool-7"):
        install()
    mirror.files["tool-7-0.tar.bz2"] += b"more"
    with pytest.raises(ToolchainError, match="sha256 of tool-7"):
        install()


def test_the_proxy_of_conda_is_used(mirror, condarc, install):
    with Mirror() as behind:
        condarc(f"channel_alias: {behind.url}\nproxy_servers: {{http: '{mirror.url}'}}")
        install()
    assert behind.asked == []


@pytest.mark.parametrize("setting", ["CONDA_SSL_VERIFY", "REQUESTS_CA_BUNDLE", "off"])
def test_a_certificate_is_trusted_as_conda_says(
    mirror, condarc, install, tmp_path, monkeypatch, setting
):
    secure = Mirror()
    secure.files, certificate = mirror.files, secure.use_tls(tmp_path)
    condarc(f"channel_alias: {secure.url}\nremote_max_retries: 0")
    with secure:
        with pytest.raises(ToolchainError, match="invalid peer certificate"):
            install()
        if setting == "off":
            monkeypatch.setenv("CONDA_SSL_VERIFY", "False")
        else:
            monkeypatch.setenv(setting, str(certificate))
        install()


@pytest.mark.parametrize("asks_clients", [False, True])
def test_certificates_that_only_openssl_takes(mirror, condarc, install, tmp_path, asks_clients):
    secure = Mirror()
    certificate = secure.use_tls(tmp_path, is_ca=not asks_clients, asks_clients=asks_clients)
    secure.files, secure.user = mirror.files, f"me:{SECRET}"
    secure.faults = {"tool-7": [403, "cut"]}
    text = f"channel_alias: https://{secure.user}@{secure.address}\nssl_verify: {certificate}\n"
    if asks_clients:
        text += f"client_ssl_cert: {certificate}\nclient_ssl_cert_key: {tmp_path}/key.pem\n"
    condarc(f"{text}remote_max_retries: 1")
    with secure:
        with pytest.raises(ToolchainError, match="403 Client Error") as refusal:
            install()
        install()
    assert SECRET not in str(refusal.value)
    assert files_with(SECRET, tmp_path / "toolkits") == []


def test_the_record_of_a_package_names_conda_forge(mirror, condarc, install, tmp_path):
    condarc(f"channel_alias: {mirror.url}")
    install()
    record = json.loads((tmp_path / "toolkits/tool/conda-meta/tool-7-0.json").read_text())
    assert record["url"] == f"{PUBLIC_CHANNEL}/noarch/tool-7-0.tar.bz2"
