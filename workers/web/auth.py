"""Finds out who is asking, and refuses what their role does not allow."""

import hmac
import secrets
import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, g, request, session

from pipelines.common.redaction import is_loopback
from workers.web.access import Access, listed

MOST_WRONG_LOGINS = 10
HIDDEN = "Only an operator can see the details."
# Add a route only if it hides every value of a row from a viewer. tests/web/test_viewer.py crawls them.
VIEWER_ROUTES = {
    "pages.tables",
    "pages.table",
    "pages.run",
    "pages.files",
    "pages.file",
    "pages.activity",
    "probes.health",
    "probes.metrics",
}
# The text under any other key of a report may quote a row.
_VIEWER_KEYS = {"status", "state", "kind", "method", "name", "table", "group", "members", "slot", "connection"}
_VIEWER_KEYS |= {"health", "staleAt", "expiresAt", "measuredAt"}
_WINDOW_SECONDS = 60
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


@dataclass(frozen=True)
class User:
    name: str | None = None
    # Anyone else is a viewer, who can neither act nor see the values of rows.
    is_operator: bool = False

    def may_open(self, endpoint: str) -> bool:
        return self.is_operator or endpoint in VIEWER_ROUTES


_WITHOUT_LOGIN = User("dashboard (no login)", is_operator=True)


def for_operators(text: str | None) -> str | None:
    """Takes a message that may quote the values of rows."""
    return text if g.user.is_operator or not text else HIDDEN


def report_for_viewer(report: Any, key: str = "") -> Any:
    """Keeps the shape of a JSON report, so that a monitor can read it in either role."""
    if isinstance(report, dict):
        return {name: report_for_viewer(value, name) for name, value in report.items()}
    if isinstance(report, list | tuple):
        return [report_for_viewer(value, key) for value in report]
    return HIDDEN if report and isinstance(report, str) and key not in _VIEWER_KEYS else report


def _same(given: str, wanted: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), wanted.encode(errors="replace"))


class _WrongLogins:
    """Counts by address and user, so that people who share an address do not wait for each other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The client whose last wrong login is oldest comes first.
        self._times: OrderedDict[int, deque[float]] = OrderedDict()

    def admit(self, address: str, user: str, *, is_wrong: bool) -> bool:
        """While a client has to wait, a right password gets the same answer as a wrong one."""
        client, now = hash((address, user)), time.monotonic()
        with self._lock:
            while self._times and now - next(iter(self._times.values()))[-1] >= _WINDOW_SECONDS:
                self._times.popitem(last=False)
            times = self._times.get(client) or deque(maxlen=MOST_WRONG_LOGINS)
            if len(times) == MOST_WRONG_LOGINS and now - times[0] < _WINDOW_SECONDS:
                return False
            if is_wrong:
                times.append(now)
                self._times[client] = times
                self._times.move_to_end(client)
            return True


class Authenticator:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._token_key = secrets.token_bytes()
        self._wrong = _WrongLogins()

    def guard(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)

    def _check(self) -> Response | None:
        # The page that refuses a request needs a user too.
        g.user = User()
        if request.endpoint == "static":
            return None
        user = self._named_by_proxy() or self._logged_in()
        if user is None and self._access.logins:
            return Response("A login is needed.\n", 401, {"WWW-Authenticate": 'Basic realm="tablesync"'})
        if user is None and not self._access.is_open:
            abort(403, f"No trusted proxy has named a user. This request came from {request.remote_addr}.")
        if user is None:
            _require_loopback_host("With no login, the dashboard answers only to localhost and 127.0.0.1.")
        g.user = user or _WITHOUT_LOGIN
        # Another site can make a browser send a form here, but cannot read this from a page. Nor can another user.
        g.token = hmac.new(self._token_key, repr(g.user).encode(), "sha256").hexdigest()
        is_reading = request.method in ("GET", "HEAD")
        if not g.user.is_operator:
            _restrict_viewer(is_reading=is_reading)
        if not is_reading:
            is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
            if not (is_ours and _same(request.form.get("token", ""), g.token)):
                abort(403, "That form is not from this dashboard, or is from before its restart. Load the page again.")
        return None

    def _named_by_proxy(self) -> User | None:
        access, peer = self._access, str(request.remote_addr)
        name = _header(access.user_header)
        if not (name and access.is_proxy(peer)):
            return None
        if is_loopback(peer):
            # A browser on this machine has the proxy's address too.
            _require_loopback_host("A proxy on this machine must send 127.0.0.1 or localhost as the Host header.")
        groups = set(listed(_header(access.groups_header)))
        return User(name, is_operator=name in access.operator_users or not groups.isdisjoint(access.operator_groups))

    def _logged_in(self) -> User | None:
        given = request.authorization
        if given is None or given.type != "basic" or not self._access.logins:
            return None
        name, login = str(given.username), f"{given.username}:{given.password}"
        is_operator = any(_same(login, one) for one in self._access.operators)
        is_known = is_operator or any(_same(login, one) for one in self._access.viewers)
        if not self._wrong.admit(self._client_address(), name, is_wrong=not is_known):
            abort(429, "Too many wrong logins. Wait a minute.")
        return User(name, is_operator) if is_known else None

    def _client_address(self) -> str:
        """Each proxy appends the address that it was called from. What stands before those may be made up."""
        hops = [*listed(request.headers.get("X-Forwarded-For", "")), str(request.remote_addr)]
        while len(hops) > 1 and self._access.is_proxy(hops[-1]):
            hops.pop()
        return hops[-1]


def _header(name: str | None) -> str:
    """Proxies send UTF-8, which WSGI hands over as Latin-1."""
    return request.headers.get(name, "").encode("latin-1").decode(errors="backslashreplace").strip() if name else ""


def _require_loopback_host(refusal: str) -> None:
    """Another site can point its own name at 127.0.0.1, and would then count as this one."""
    if not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
        abort(403, refusal)


def _restrict_viewer(*, is_reading: bool) -> None:
    # An operator may have left a message in this browser's cookie.
    if session:
        session.clear()
    if not is_reading:
        abort(403, f"{g.user.name} is a viewer. Only an operator can do that, so nothing was changed.")
    if request.endpoint and not g.user.may_open(request.endpoint):
        abort(403, f"{g.user.name} is a viewer. This page shows the values of rows, so only an operator can see it.")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
