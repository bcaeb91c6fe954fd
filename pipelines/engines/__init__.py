"""One folder per database. Nothing outside this package names an engine or imports its driver."""

from functools import cache
from importlib import import_module
from pathlib import Path

from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError

from pipelines import redaction
from pipelines.config.config import Config
from pipelines.engines.base import Engine
from pipelines.errors import ConfigError

# Imported on first use, so that a missing driver troubles only those who need it.
_PACKAGES = {"postgresql": "postgresql", "postgres": "postgresql", "sqlite": "sqlite"}


def engine_for(config: Config, connection: str) -> Engine:
    """Opens no connection. Engines are shared within a process, so that their pools are."""
    return _engine(connection, config.url(connection), config.folder, config.settings.lease_seconds)


@cache
def _engine(connection: str, text: str, folder: Path, lease_seconds: float) -> Engine:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise ConfigError(
            f'The URL of connection "{connection}" cannot be read. It should look like '
            "postgresql://user:password@host/database or sqlite:///file.db, with an @ in the password written %40."
        )
    for password in filter(None, [url.password, *url.normalized_query.get("password", ())]):
        redaction.remember(password)
    backend = url.get_backend_name().lower()
    if backend not in _PACKAGES:
        raise ConfigError(f'Connection "{connection}" is a {backend} URL. The engines are postgresql and sqlite.')
    engine: Engine = import_module(f"{__name__}.{_PACKAGES[backend]}").ENGINE(connection, url, folder, lease_seconds)
    return engine
