"""The fetch step, against real servers on loopback."""

from base64 import b64decode

import paramiko
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from pipelines.operations.request import Step
from tests.files.lifecycle import FIRST, LOADED, SECOND, feed, prices
from tests.support.certificates import serving_tls, write_certificate
from tests.support.servers import PASSWORD
from tests.support.site import on_sqlite
from tests.support.transfer import ftp_server, sftp_server

pytestmark = on_sqlite


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("FEED_PASSWORD", PASSWORD)
    (folder := tmp_path / "served").mkdir()
    (folder / "prices_1.csv").write_text(FIRST)
    (folder / "other.csv").write_text("x")
    return folder


def fetching(site, url, **more):
    feed(site, fetch={"url": url, "password": "${FEED_PASSWORD}", "knownHosts": "known_hosts", **more})


def fetches_each_file_once(site, served):
    site.succeed("prices", steps=(Step.FETCH,))
    assert (site.paths("inbox"), prices(site)) == (["prices_1.csv"], [])
    site.succeed("prices")
    (served / "prices_2.csv").write_text(SECOND)
    site.succeed("prices")
    assert (prices(site), [status for _, status in site.statuses()]) == (LOADED, ["INGESTED"] * 2)


def test_a_password_in_a_file_is_read_for_each_fetch(site, served):
    key, logins = paramiko.ECDSAKey.generate(), []
    with sftp_server(served, key, logins) as port:
        fetching(site, f"sftp://tester@127.0.0.1:{port}/", hostKey=key.fingerprint, password="${file:password}")
        assert "fetch.password needs the file" in site.fail("prices")
        (site.folder / "password").write_text("old@:/%#\n")
        assert "old@" not in site.fail("prices")
        assert set(logins) == {"old@:/%#"}
        (site.folder / "password").write_text(f"{PASSWORD}\n")
        fetches_each_file_once(site, served)


def test_sftp_sends_no_password_to_a_host_whose_key_it_does_not_know(site, served):
    key, other, logins = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate(), []
    with sftp_server(served, key, logins) as port:
        url = f"sftp://tester@127.0.0.1:{port}/"
        fetching(site, url)
        assert f"its host key {key.fingerprint} is not in known_hosts" in site.fail("prices")
        (site.folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {other.get_name()} {other.get_base64()}\n")
        assert "is not the one in known_hosts" in site.fail("prices")
        fetching(site, url, hostKey=other.fingerprint)
        assert "is not the one in hostKey" in site.fail("prices")
        assert logins == []
        fetching(site, url, hostKey=key.fingerprint)
        fetches_each_file_once(site, served)


def write_key(path, form, passphrase):
    """Gives its public half, as the server knows it."""
    key = Ed25519PrivateKey.generate() if form is PrivateFormat.OpenSSH else rsa.generate_private_key(65537, 2048)
    lock = BestAvailableEncryption(passphrase.encode()) if passphrase else NoEncryption()
    path.write_bytes(key.private_bytes(Encoding.PEM, form, lock))
    kind, public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode().split()
    return paramiko.PKey.from_type_string(kind, b64decode(public))


@pytest.mark.parametrize(
    ("form", "passphrase"),
    [(PrivateFormat.TraditionalOpenSSL, None), (PrivateFormat.OpenSSH, PASSWORD)],
    ids=["plain pem", "locked openssh"],
)
def test_sftp_logs_in_by_key_and_never_sends_its_passphrase(site, served, form, passphrase):
    host_key, known = paramiko.ECDSAKey.generate(), write_key(site.folder / "id", form, passphrase)
    write_key(site.folder / "other", form, None)
    with sftp_server(served, host_key, logins := [], known) as port:
        url = f"sftp://tester@127.0.0.1:{port}/"
        for name, cause in [
            ("other", "Authentication failed"),
            ("missing", "fetch.keyFile missing: No such file"),
            ("served/other.csv", "should be a private key"),
            *[("id", "its passphrase in fetch.password")] * bool(passphrase),
        ]:
            fetching(site, url, hostKey=host_key.fingerprint, keyFile=name, password=None)
            assert cause in (error := site.fail("prices"))
            assert "Gave up" not in error
        fetching(site, url, hostKey=host_key.fingerprint, keyFile="id", password=passphrase and "${FEED_PASSWORD}")
        fetches_each_file_once(site, served)
    assert logins == []


def test_ftp(site, served, monkeypatch):
    with ftp_server(served) as port:
        fetching(site, f"ftp://tester@127.0.0.1:{port}/")
        fetches_each_file_once(site, served)
        monkeypatch.setenv("FEED_PASSWORD", "not-that-one")
        assert "530" in site.fail("prices")


def test_ftps_checks_the_certificate(site, served):
    write_certificate(site.folder / "server.pem")
    with ftp_server(served, site.folder / "server.pem") as port:
        fetching(site, f"ftps://tester@127.0.0.1:{port}/")
        assert "certificate verify failed" in site.fail("prices")
        fetching(site, f"ftps://tester@127.0.0.1:{port}/", caFile="server.pem")
        fetches_each_file_once(site, served)


def test_http_follows_a_page_of_links_or_takes_one_file_when_it_changes(site, served, web):
    def answer(request):
        if not request.headers["Authorization"]:
            return 401, {}, ""
        links = "".join(f'<a href="{path.name}">x</a>' for path in served.iterdir()) + '<a href="../">up</a>'
        return links if request.path == "/" else (served / request.path[1:]).read_bytes()

    url = web(answer).url.replace("://", "://tester@")
    fetching(site, f"{url}/")
    fetches_each_file_once(site, served)

    (served / "prices_3.csv").write_text("id,day,price\n4,,\n")
    fetching(site, f"{url}/prices_3.csv")
    assert [site.succeed("prices").rows_read for _ in range(2)] == [1, 0]
    assert len(site.files()) == 3


def test_the_links_of_a_page_are_read_as_a_browser_reads_them(site, web):
    page = """<A HREF=prices_1.csv>bare</A> <a href = "prices_o'neil&amp;co.csv">quoted</a>
        <!-- <a href="prices_withdrawn.csv"> --> <a data-href="prices_other.csv">no link</a>"""
    server = web(lambda request: page if request.path == "/" else f"id,day,price\n{len(request.path)},,\n".encode())
    fetching(site, f"{server.url}/", password=None)
    site.succeed("prices")
    assert [name for name, _ in site.statuses()] == ["prices_1.csv", "prices_o'neil&co.csv"]


def test_https_checks_the_certificate(site, served, web):
    def answer(request):
        return (
            [path.name for path in served.iterdir()]
            if request.path == "/"
            else (served / request.path[1:]).read_bytes()
        )

    server = web(answer, serving_tls(site.folder / "server.pem"))
    fetching(site, f"{server.url}/", password=None)
    assert "certificate verify failed" in (error := site.fail("prices"))
    assert ("Gave up" in error, server.requests) == (False, [])
    for name in ("missing.pem", "served/other.csv"):
        fetching(site, f"{server.url}/", password=None, caFile=name)
        assert f"fetch.caFile {name}: " in site.fail("prices")
    fetching(site, f"{server.url}/", password=None, caFile="server.pem")
    fetches_each_file_once(site, served)
