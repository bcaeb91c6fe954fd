"""Alerts by email, against a real server on loopback."""

from contextlib import contextmanager
from email import message_from_bytes
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from pipelines.config.alerts import AlertsConfig
from pipelines.errors import SyncError
from pipelines.monitoring import alerts
from tests.support.certificates import serving_tls
from tests.support.commands import tablesync
from tests.support.servers import PASSWORD, free_port
from tests.support.site import on_sqlite

ADDRESSES = {"from": "sync@example.org", "to": "ops@example.org"}
# The server warns itself of what it does at each login.
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")


class Mailbox:
    def __init__(self):
        self.port, self.mails, self.logins = free_port(), [], []

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content)))
        return "250 OK"

    def admit(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        return AuthResult(success=login.password.decode() == PASSWORD, handled=False)

    def send(self, scheme, password=PASSWORD):
        email = {"url": f"{scheme}://sync@127.0.0.1:{self.port}", "password": "${MAIL_PASSWORD}", **ADDRESSES}
        alert = alerts.Alert("Orders", "stale", alerts.HEALTHY, [])
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MAIL_PASSWORD", password)
            alerts.send(AlertsConfig.model_validate({"email": email}), "email", alert, Path())


@contextmanager
def mail_server(**options):
    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port, authenticator=mailbox.admit, **options)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@on_sqlite
def test_a_local_sync_that_fails_sends_an_email(orders):
    with mail_server() as mailbox:
        orders.change(alerts={"email": {"url": f"smtp://127.0.0.1:{mailbox.port}", **ADDRESSES}})
        orders.database.run("DROP TABLE orders")
        tablesync(orders.folder, "sync", "Orders", code=1)
    [(recipients, mail)] = mailbox.mails
    assert (recipients, mail["Subject"]) == (["ops@example.org"], "tablesync: Orders is failing")
    assert b"no such table: orders" in mail.get_payload(decode=True)


@on_sqlite
def test_a_route_mails_its_own_addresses(orders):
    with mail_server() as mailbox:
        routes = [{"owners": "Ana", "to": "ana@example.org"}]
        orders.change(alerts={"email": {"url": f"smtp://127.0.0.1:{mailbox.port}", **ADDRESSES}, "routes": routes})
        orders.change(pipelines={"Orders": {"owner": "ana"}})
        orders.database.run("DROP TABLE orders")
        orders.failure()
        alerts.send_alerts(orders.loaded())
    [(recipients, mail)] = mailbox.mails
    assert recipients == ["ana@example.org"]
    assert b"Owner: ana" in mail.get_payload(decode=True)


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_a_password_goes_only_to_a_server_whose_certificate_holds(tmp_path, monkeypatch, scheme, option):
    # Under smtps the server does not know that its connection is encrypted.
    with mail_server(**{option: serving_tls(tmp_path / "server.pem")}, auth_require_tls=scheme == "smtp") as mailbox:
        with pytest.raises(SyncError, match="certificate verify failed"):
            mailbox.send(scheme)
        assert mailbox.logins == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
        mailbox.send(scheme)
        assert mailbox.logins == [("sync", PASSWORD)]
        with pytest.raises(SyncError, match="535") as refused:
            mailbox.send(scheme, "not-that-one")
    assert "not-that-one" not in str(refused.value)
    assert [mail["Subject"] for _, mail in mailbox.mails] == ["tablesync: Orders is stale"]


def test_a_login_without_tls_is_for_this_machine_alone(monkeypatch):
    with mail_server(auth_require_tls=False) as mailbox:
        mailbox.send("smtp")
        monkeypatch.setattr(alerts, "is_loopback", lambda _: False)
        with pytest.raises(SyncError, match="STARTTLS"):
            mailbox.send("smtp")
    assert (len(mailbox.logins), len(mailbox.mails)) == (1, 1)


def test_the_password_follows_its_file(tmp_path):
    alert = alerts.Alert("Orders", "stale", alerts.HEALTHY, [])
    with mail_server(auth_require_tls=False) as mailbox:
        email = {"url": f"smtp://sync@127.0.0.1:{mailbox.port}", "password": "${file:password}", **ADDRESSES}
        config = AlertsConfig.model_validate({"email": email})
        (tmp_path / "password").write_text("old@:/%#\n")
        with pytest.raises(SyncError, match="535"):
            alerts.send(config, "email", alert, tmp_path)
        (tmp_path / "password").write_text(f"{PASSWORD}\n")
        alerts.send(config, "email", alert, tmp_path)
    assert (mailbox.logins[0], len(mailbox.mails)) == (("sync", "old@:/%#"), 1)
