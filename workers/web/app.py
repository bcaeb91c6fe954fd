"""Builds the dashboard's Flask app, and serves it."""

import logging
import secrets
import signal
import sys
from collections.abc import Callable

import waitress
from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from pipelines.common.redaction import redact
from pipelines.errors import SyncError, UsageError
from tasks.background import Alerter
from tasks.sync import watched_config
from workers.web import actions, pages, probes
from workers.web.auth import Authenticator
from workers.web.formats import install_formats

_LARGEST_REQUEST = 64 * 1024
_THREADS = 8


def create_app(login: str | None = None) -> Flask:
    app = Flask(__name__)
    app.config.update(SECRET_KEY=secrets.token_hex(), SESSION_COOKIE_SAMESITE="Strict", SESSION_COOKIE_NAME="tablesync")
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    Authenticator(login).guard(app)
    install_formats(app)
    for part in (pages, actions, probes):
        app.register_blueprint(part.routes)

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> ResponseReturnValue:
        return render_template("error.html", title=error.name, message=error.description), error.code or 500

    @app.errorhandler(SyncError)
    def failed(error: SyncError) -> ResponseReturnValue:
        title, code = ("Not found", 404) if isinstance(error, UsageError) else ("Cannot be read now", 503)
        return render_template("error.html", title=title, message=redact(str(error))), code

    return app


def serve(address: str, port: int, login: str | None, on_ready: Callable[[], None]) -> None:
    watched_config.current()
    # Waitress warns of each request that has to wait for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server = waitress.create_server(
            create_app(login), host=address, port=port, threads=_THREADS, max_request_body_size=_LARGEST_REQUEST
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot listen on {address}:{port}: {error}. Pass another --port or --address.") from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Alerter().start()
    on_ready()
    server.run()
