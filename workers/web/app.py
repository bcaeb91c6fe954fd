"""Builds the dashboard's Flask app, and serves it."""

import logging
import secrets
import signal
import sys
from collections.abc import Callable
from urllib.parse import urlsplit

import waitress
from flask import Flask, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, InternalServerError

from pipelines.common.redaction import redact
from pipelines.errors import ConfigError, ContentError, SyncError, UsageError
from pipelines.ledger.deadline import without_hanging
from tasks.background import Alerter
from tasks.sync import watched_config
from workers.web import actions, pages, probes
from workers.web.access import Access
from workers.web.auth import Authenticator, for_operators
from workers.web.formats import install_formats

_LARGEST_REQUEST = 64 * 1024
_THREADS = 8


class _App(Flask):
    def dispatch_request(self) -> ResponseReturnValue:
        with without_hanging():
            return super().dispatch_request()


def create_app(login: str | None = None, access: Access | None = None) -> Flask:
    """A `login` is short for an `access` with that one operator."""
    app = _App(__name__)
    app.config.update(SECRET_KEY=secrets.token_hex(), SESSION_COOKIE_SAMESITE="Strict", SESSION_COOKIE_NAME="tablesync")
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    Authenticator(access or Access(operators=[login] if login else [])).guard(app)
    install_formats(app)
    for part in (pages, actions, probes):
        app.register_blueprint(part.routes)
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(SyncError, _failed)
    return app


def _error_page(title: str, message: str | None, code: int) -> ResponseReturnValue:
    """A page whose failure may pass goes on asking. A form that failed links to its page, which has a fresh token."""
    is_form, came_from = request.method == "POST", urlsplit(request.referrer or "")
    back = came_from.geturl() if is_form and came_from.netloc == request.host else None
    may_pass = code >= 500 and not is_form
    return render_template("error.html", title=title, message=message, back=back, may_pass=may_pass), code


def _refused(error: HTTPException) -> ResponseReturnValue:
    if isinstance(error, InternalServerError) and error.original_exception:
        # Its text may quote a row or a password.
        kind = type(error.original_exception).__name__
        return _error_page("The dashboard failed", f"The dashboard failed with {kind}. Its log has the details.", 500)
    return _error_page(error.name, error.description, error.code or 500)


def _failed(error: SyncError) -> ResponseReturnValue:
    message = redact(str(error))
    if isinstance(error, ConfigError):
        return _error_page("The config is broken", for_operators(message), 503)
    if isinstance(error, UsageError):
        return _error_page("Not found", message, 404)
    # A viewer's pages read only ledgers, so any other failure is about a database and not about a row.
    return _error_page(
        "Cannot be read now", for_operators(message) if isinstance(error, ContentError) else message, 503
    )


def serve(address: str, port: int, access: Access, on_ready: Callable[[], None]) -> None:
    watched_config.current()
    # Waitress warns of each request that has to wait for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server = waitress.create_server(
            create_app(access=access),
            host=address,
            port=port,
            threads=_THREADS,
            max_request_body_size=_LARGEST_REQUEST,
            # Waitress can trust only one proxy, so Authenticator decides whose X-Forwarded headers count.
            clear_untrusted_proxy_headers=False,
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot listen on {address}:{port}: {error}. Pass another --port or --address.") from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Alerter().start()
    on_ready()
    server.run()
