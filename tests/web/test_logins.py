"""Logins, single sign-on through a proxy, and who has to wait after wrong logins."""

import re
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from pipelines.config import CONFIG_VARIABLE
from pipelines.errors import UsageError
from tests.support.commands import Command
from tests.support.servers import free_port, listens, wait_for
from tests.support.site import on_sqlite
from workers.web import auth
from workers.web.access import Access
from workers.web.app import create_app
from workers.web.auth import MOST_WRONG_LOGINS

pytestmark = on_sqlite
# The test client only states these addresses. Nothing connects to them.
PROXY, OFFENDER, COLLEAGUE = "192.0.2.1", "198.51.100.1", "198.51.100.2"
SIGN_ON = {"PROXIES": "192.0.2.0/28, 127.0.0.1", "USER_HEADER": "X-User", "OPERATOR_USERS": "anna, bo"}


@pytest.fixture
def dashboard(orders, monkeypatch):
    """Gives a function that asks for a page, and gives the header's user and role, or else the status."""
    monkeypatch.setenv(CONFIG_VARIABLE, str(orders.path))

    def start(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"TABLESYNC_WEB_{name}", value)
        client = create_app(access=Access.from_environment()).test_client()

        def ask(login=None, peer="127.0.0.1", path="/activity", **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            answer = client.get(path, auth=login, headers=headers, environ_base={"REMOTE_ADDR": peer})
            user = re.search(r'id="user">(.*?)<', answer.text)
            return user[1] if user and answer.status_code == 200 else answer.status_code

        return ask

    return start


def test_each_login_has_its_role_and_a_password_may_hold_anything(dashboard, tmp_path):
    (tmp_path / "viewers").write_text("# Viewers\nvera:v,w:x\r\n\n#gone:g\nprometheus:p\n")
    ask = dashboard(LOGIN="ann:a,bo:b ", OPERATOR_LOGINS="cy:é #\ndi:d", VIEWER_LOGINS=f"${{file:{tmp_path}/viewers}}")
    logins = [("ann", "a,bo:b "), ("cy", "é #"), ("di", "d"), ("vera", "v,w:x"), ("bo", "b "), ("vera", "d"), None]
    assert list(map(ask, logins)) == ["ann, operator", "cy, operator", "di, operator", "vera, viewer", 401, 401, 401]
    assert ask(("prometheus", "p"), path="/metrics") == 200
    assert [ask((name, "g")) for name in ("gone", "#gone")] == [401, 401]


def test_a_viewer_is_refused_every_post_and_each_route_that_is_not_listed(orders, client):
    app = create_app(access=Access(operators=["anna:a"], viewers=["vera:v"]))
    app.add_url_rule("/new", "new", lambda: "rows")
    guarded = app.test_client()
    assert [guarded.get("/new", auth=login).status_code for login in (("anna", "a"), ("vera", "v"))] == [200, 403]
    assert "vera is a viewer" in guarded.post("/actions", data={"sync": "Orders"}, auth=("vera", "v")).text


def test_no_header_counts_unless_it_is_asked_for(dashboard):
    assert dashboard()(X_User="anna") == "dashboard (no login), operator"
    assert dashboard(LOGIN="ann:a", PROXIES=PROXY)(peer=PROXY, X_User="anna") == 401


def test_only_the_proxy_can_name_a_user(dashboard):
    ask = dashboard(**SIGN_ON, GROUPS_HEADER="X-Groups", OPERATOR_GROUPS="on call")
    assert ask(peer=PROXY, X_User="anna", Host="reports.example") == "anna, operator"
    assert ask(peer=PROXY, X_User="Zoë".encode().decode("latin-1"), X_Groups="hr, on call") == "Zoë, operator"
    assert ask(peer=PROXY, X_User="vera", X_Groups="hr,on call too") == "vera, viewer"
    assert ask(peer=PROXY, X_User="anna, vera") == "anna, vera, viewer"
    assert [ask(), ask(peer=PROXY), ask(peer=PROXY, X_User=" ", X_Groups="on call")] == [403] * 3
    assert ask(peer=OFFENDER, X_User="anna", X_Forwarded_For=PROXY) == 403
    assert (ask(X_User="anna"), ask(X_User="anna", Host="evil.example")) == ("anna, operator", 403)


def test_a_monitor_logs_in_beside_single_sign_on(dashboard):
    ask = dashboard(**SIGN_ON, VIEWER_LOGINS="prometheus:p")
    assert [ask(login, COLLEAGUE, "/metrics") for login in (("prometheus", "p"), None)] == [200, 401]
    assert ask(("prometheus", "p"), COLLEAGUE, X_User="anna") == "prometheus, viewer"


def test_behind_a_proxy_only_the_offender_waits(dashboard, monkeypatch):
    ask, right = dashboard(LOGIN="ann:a", PROXIES=PROXY), ("ann", "a")
    forged = [f"203.0.113.{number}, {OFFENDER}" for number in range(MOST_WRONG_LOGINS + 1)]
    assert [ask(("ann", "no"), PROXY, X_Forwarded_For=hops) for hops in forged] == [401] * MOST_WRONG_LOGINS + [429]
    assert ask(right, PROXY, X_Forwarded_For=OFFENDER) == 429
    assert ask(right, PROXY, X_Forwarded_For=COLLEAGUE) == "ann, operator"
    assert ask(right, PROXY, "/health", X_Forwarded_For=COLLEAGUE) == 200
    later = auth.time.monotonic() + 60
    monkeypatch.setattr(auth, "time", SimpleNamespace(monotonic=lambda: later))
    assert ask(right, PROXY, X_Forwarded_For=OFFENDER) == "ann, operator"


def test_a_forged_address_neither_evades_the_wait_nor_passes_it_on(dashboard):
    ask = dashboard(LOGIN="ann:a", VIEWER_LOGINS="vera:v", PROXIES=PROXY)
    for _ in range(MOST_WRONG_LOGINS):
        assert ask(("ann", "no"), OFFENDER, X_Forwarded_For=COLLEAGUE) == 401
    assert ask(("ann", "a"), OFFENDER, X_Forwarded_For="203.0.113.9") == 429
    assert (ask(("ann", "a"), COLLEAGUE), ask(("vera", "v"), OFFENDER)) == ("ann, operator", "vera, viewer")


def test_settings_that_cannot_work_are_refused_without_quoting_a_password(site):
    for variables, message in [
        ({"USER_HEADER": "X-User"}, "needs TABLESYNC_WEB_PROXIES"),
        ({"OPERATOR_USERS": "anna"}, "needs TABLESYNC_WEB_USER_HEADER"),
        ({"PROXIES": PROXY}, "everyone who reaches the proxy would be an operator"),
        (SIGN_ON | {"PROXIES": "nginx"}, '"nginx" should be an address'),
        (SIGN_ON | {"PROXIES": "0.0.0.0/0"}, "anyone claim to be anyone"),
        (SIGN_ON | {"USER_HEADER": "REMOTE_USER"}, "letters, digits and hyphens"),
        ({"VIEWER_LOGINS": "vera:v\nhunter2"}, "Line 2 of TABLESYNC_WEB_VIEWER_LOGINS"),
        ({"OPERATOR_LOGINS": "#ann:hunter2"}, "has only comments"),
        ({"LOGIN": "ann:hunter2", "VIEWER_LOGINS": "ann:v"}, '2 logins for "ann"'),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"TABLESYNC_WEB_{name}", value)
            with pytest.raises(UsageError, match=message) as refusal:
                Access.from_environment()
        assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_the_real_server_passes_on_the_proxys_headers(orders):
    port, variables = free_port(), {f"TABLESYNC_WEB_{name}": value for name, value in SIGN_ON.items()}
    server = Command(orders.folder, "web", "--port", port, TABLESYNC_WEB_LOGIN="ann:a", **variables)
    try:
        wait_for(lambda: listens(port), "the dashboard")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:

            def log_in(password, address):
                return client.get("/health", auth=("ann", password), headers={"X-Forwarded-For": address}).status_code

            assert "anna, operator" in client.get("/", headers={"X-User": "anna"}).text
            assert client.get("/", headers={"X_User": "anna"}).status_code == 401
            assert [log_in("no", OFFENDER) for _ in range(MOST_WRONG_LOGINS + 1)][-2:] == [401, 429]
            assert log_in("a", COLLEAGUE) == 200
    finally:
        server.process.terminate()
        server.end()


@pytest.mark.slow
def test_in_a_browser_only_the_offender_behind_a_proxy_has_to_wait(orders, serve, browser, monkeypatch):
    monkeypatch.setenv("TABLESYNC_WEB_LOGIN", "ann:right")
    monkeypatch.setenv("TABLESYNC_WEB_PROXIES", "127.0.0.1")
    url = serve(orders.path, create_app(access=Access.from_environment()))

    def visit(address, password, path="/"):
        # The browser sends the header that a proxy on this machine would add.
        headers, credentials = {"X-Forwarded-For": address}, {"username": "ann", "password": password}
        with closing(browser.new_context(extra_http_headers=headers, http_credentials=credentials)) as context:
            page = context.new_page()
            return page.goto(url + path).status, page.content()

    for _ in range(MOST_WRONG_LOGINS):
        visit(OFFENDER, "wrong")
    status, text = visit(OFFENDER, "right")
    assert (status, "Too many wrong logins" in text) == (429, True)
    assert [visit(COLLEAGUE, "right", path)[0] for path in ("/", "/health")] == [200, 200]
