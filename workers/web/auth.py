"""Decides who may see the pages and press their buttons."""

import secrets
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from urllib.parse import urlsplit

from flask import Flask, Response, abort, g, request

from pipelines.common.redaction import is_loopback

MOST_WRONG_LOGINS = 10
_WINDOW_SECONDS = 60
_MOST_ADDRESSES = 10_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


@dataclass(frozen=True)
class User:
    name: str | None = None
    # Anyone else is a viewer, who can neither act nor see the values of rows.
    is_operator: bool = True


def for_operators(text: str | None) -> str | None:
    """Takes a message that may quote the values of rows."""
    return text if g.user.is_operator or not text else "Only an operator can see the details."


def _same(given: str, wanted: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), wanted.encode(errors="replace"))


class Authenticator:
    def __init__(self, login: str | None) -> None:
        self._login = login
        # Another site can make a browser send a form here, but cannot read this from a page.
        self._token = secrets.token_urlsafe()
        self._wrong: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MOST_WRONG_LOGINS))

    def guard(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)

    def _check(self) -> Response | None:
        if request.endpoint == "static":
            return None
        if self._login and not self._is_logged_in(self._login):
            return Response("A login is needed.\n", 401, {"WWW-Authenticate": 'Basic realm="tablesync"'})
        # Another site can point its own name at 127.0.0.1, and would then count as this one.
        if not self._login and not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
            abort(403, "With no login, the dashboard answers only to localhost and 127.0.0.1.")
        if request.method not in ("GET", "HEAD"):
            is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
            if not (is_ours and _same(request.form.get("token", ""), self._token)):
                abort(403, "That form is not from this dashboard, or is from before its restart. Load the page again.")
        g.token, g.user = self._token, User()
        return None

    def _is_logged_in(self, login: str) -> bool:
        given, address = request.authorization, str(request.remote_addr)
        wrong = self._wrong.get(address, ())
        if len(wrong) == MOST_WRONG_LOGINS and time.monotonic() - next(iter(wrong)) < _WINDOW_SECONDS:
            abort(429, "Too many wrong logins. Wait a minute.")
        if given is None:
            return False
        if _same(f"{given.username}:{given.password}", login):
            return True
        if len(self._wrong) >= _MOST_ADDRESSES:
            self._wrong.clear()
        self._wrong[address].append(time.monotonic())
        return False


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
