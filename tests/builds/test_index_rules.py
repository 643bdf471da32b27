"""Where pip and uv have a rule, k2scale follows it."""

import base64
import shutil
import ssl
import subprocess
import threading
from email.utils import formatdate

import pytest
from toy_repo import make_wheel

from k2scale.builds.index.files import File, list_files
from k2scale.builds.index.settings import read_settings
from k2scale.builds.select import open_history, select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.progress import Progress


def version_of(requirement, **flags):
    (candidate,) = select_candidates(Sources(requirements=(requirement,), **flags), Progress())
    return candidate.revision.version


def test_a_yanked_release_is_taken_only_when_pinned(index):
    wheels = [index.publish(version=version) for version in ("1.0", "1.1", "1.2", "1.3")]
    index.yanked = {wheels[1], wheels[3]}
    assert [version_of("toylib"), version_of("toylib==1.3")] == ["1.2", "1.3"]
    with pytest.raises(BadInputError, match="yanked"):
        version_of("toylib>1.2")
    history = open_history(Sources(package="toylib"), Progress())
    assert [candidate.revision.version for candidate in history.candidates] == ["1.0", "1.2"]
    line = history.between("1.0", "1.3")
    assert [candidate.revision.version for candidate in line] == ["1.0", "1.2", "1.3"]


def test_the_highest_build_tag_that_is_not_yanked_wins(index, select, evaluate):
    for number in (2, 10, 11, 9):
        wheel = make_wheel(index.folder, source=f"BUILD = {number}")
        wheel = wheel.rename(wheel.with_name(wheel.name.replace("-py3", f"-{number}-py3")))
        index.uploaded[wheel] = None
        index.yanked |= {wheel} if number == 11 else set()
    assert evaluate(select("toylib"), "toylib", "toylib.BUILD") == "10"


def test_an_existing_pip_config_file_hides_the_users_own(index, monkeypatch, tmp_path):
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip" / "pip.conf").write_text(f"[global]\nextra-index-url = {index.url}/own\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "chosen.conf"))
    assert f"{index.url}/own" in read_settings().indexes
    (tmp_path / "chosen.conf").touch()
    assert f"{index.url}/own" not in read_settings().indexes


def test_a_flat_index_of_uv_is_a_folder_beside_its_file(index, select, monkeypatch, tmp_path):
    make_wheel(tmp_path / "conf" / "wheels", "helper")
    make_wheel(tmp_path / "conf" / "wheels", requires=["helper"])
    (tmp_path / "conf" / "uv.toml").write_text('[[index]]\nurl = "wheels"\nformat = "flat"\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "conf" / "uv.toml"))
    assert select("toylib").info.version == "1.0"


def test_a_named_index_of_uv_takes_its_login_from_variables(index, select, monkeypatch):
    index.publish("helper")
    index.publish(requires=["helper"])
    index.authorization = f"Basic {base64.b64encode(b'me:p@ss/word').decode()}"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"my-index={index.url}/simple")
    monkeypatch.setenv("UV_INDEX_MY_INDEX_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_INDEX_PASSWORD", "p@ss/word")
    assert select("toylib").info.version == "1.0"


def test_a_page_that_is_not_there_brings_a_warning(index, caplog):
    index.publish()
    assert version_of("toylib", find_links=(f"{index.url}/gone/page.html",)) == "1.0"
    assert "gone/page.html: the server answers 404" in caplog.text


def test_links_count_from_the_base_of_a_page_after_a_redirect(index, select):
    wheel = make_wheel(index.folder)
    index.pages["/old/page"] = 302, {"Location": "/new/page"}
    index.pages["/new/page"] = f'<base href="../files/"><a href="{wheel.name}">x</a>'
    assert select("toylib", find_links=(f"{index.url}/old/page",)).info.version == "1.0"


def test_an_html_index_gives_all_that_a_json_one_does(index):
    index.pages["/simple/toylib/"] = (
        '<a href="/files/toylib-1.0%2Bcpu-py3-none-any.whl#sha256=abc" data-yanked="" '
        'data-requires-python="&gt;=3.9" data-upload-time="2024-05-06T07:08:09Z">a label</a>'
    )
    url = f"{index.url}/files/toylib-1.0%2Bcpu-py3-none-any.whl"
    assert list_files("toylib", read_settings(), max_age=0).files == {
        "1.0+cpu": [File(url, "abc", "2024-05-06T07:08:09Z", ">=3.9", yanked=True)]
    }


@pytest.mark.parametrize(
    "page", ["{", '{"error": "log in"}', '<meta name="pypi:repository-version" content="2.0">']
)
def test_a_page_that_cannot_be_understood_is_named(index, page):
    index.pages["/simple/toylib/"] = page
    with pytest.raises(UnavailableError, match="simple/toylib/ is not a package index"):
        version_of("toylib")


def test_retry_after_may_be_a_date(index, monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    monkeypatch.setattr("time.time", lambda: 1_700_000_000)
    later = formatdate(1_700_000_025, usegmt=True)
    index.pages["/simple/toylib/"] = 429, {"Retry-After": later}
    with pytest.raises(UnavailableError, match="429"):
        version_of("toylib")
    assert waits[0] == 25


def test_a_password_stays_with_its_host_and_netrc_serves_the_next(index, monkeypatch, tmp_path):
    def basic(login):
        return f"Basic {base64.b64encode(login).decode()}"

    with type(index)(tmp_path / "other") as other:
        other.publish()
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        index.pages["/simple/toylib/"] = 302, {"Location": f"{other.url}/simple/toylib/"}
        monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:first@") + "/simple")
        other.authorization = basic(b"me:first")
        with pytest.raises(UnavailableError, match="401"):
            version_of("toylib")
        (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password second")
        monkeypatch.setenv("HOME", str(tmp_path))
        other.authorization = basic(b"me:second")
        assert version_of("toylib") == "1.0"
        other.shutdown()


def test_the_proxy_of_pip_is_used(index, monkeypatch):
    page = '<a href="toylib-1.0-py3-none-any.whl"></a>'
    index.pages[f"{index.url}/simple/toylib/"] = page  # Only a proxy is asked for a whole URL.
    monkeypatch.setenv("PIP_PROXY", index.url)
    assert version_of("toylib") == "1.0"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl for a certificate")
def test_trust_in_a_host_does_not_follow_its_redirect(index, monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with type(index)(tmp_path / "other") as other:
        other.publish()
        other.socket = context.wrap_socket(other.socket, server_side=True)
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        first, second = (f"127.0.0.1:{server.server_port}" for server in (index, other))
        index.pages["/simple/toylib/"] = 302, {"Location": f"https://{second}/simple/toylib/"}
        monkeypatch.setenv("PIP_TRUSTED_HOST", first)
        with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            version_of("toylib")
        monkeypatch.setenv("PIP_TRUSTED_HOST", f"{first} {second}")
        assert version_of("toylib") == "1.0"
        monkeypatch.delenv("PIP_TRUSTED_HOST")
        monkeypatch.setenv("PIP_CERT", str(certificate))
        other.publish(version="2.0")
        assert version_of("toylib") == "2.0"
        other.shutdown()
