"""Turns the config's folders and URLs into StoragePaths."""

import os
from pathlib import Path
from typing import Any

from pipelines.common.redaction import redact, remember_options
from pipelines.config.config import Config
from pipelines.config.lifecycle import Area
from pipelines.config.variables import expanded, expanded_address, files_named, read_together
from pipelines.errors import ConfigError
from pipelines.files.paths import StoragePath

# A worker lives long, so a cached listing would hide every new file from it.
_FIXED_OPTIONS = {"use_listings_cache": False}
_ADVICE = {"s3": 'In a clone of tablesync, run pip install ".[s3]".'}

_last_options: dict[tuple[Path, str], dict[str, Any]] = {}


def area(config: Config, name: str) -> StoragePath:
    return place(config, getattr(config.storage, Area(name)), f"storage.{name}")


def place(config: Config, address: str, label: str) -> StoragePath:
    # Importing it takes a tenth of a second, and most commands touch no file.
    import fsspec

    url = expanded_address(address, label, config.folder).removeprefix("file://")
    protocol, separator, _ = url.partition("://")
    if not separator:
        return StoragePath(fsspec.filesystem("file"), os.path.normpath(config.folder / Path(url).expanduser()))
    if protocol in ("sftp", "ssh"):
        # fsspec would send the password to a server with any host key.
        raise ConfigError(
            f"{label}: files are not read in place over SFTP. Download the file first, or have a feed fetch it."
        )
    written = config.storage.options.get(protocol, {})
    options = read_together(
        lambda: _expanded(written, f"storage.options.{protocol}", config.folder),
        files_named(str(written), config.folder),
    )
    try:
        if _last_options.setdefault((config.folder, protocol), options) != options:
            # fsspec would keep a file system for each rotated secret. A run that uses the old one still has it.
            fsspec.get_filesystem_class(protocol).clear_instance_cache()
            _last_options[config.folder, protocol] = options
        system, path = fsspec.url_to_fs(url, **options | _FIXED_OPTIONS)
    except (ImportError, ValueError, TypeError) as error:
        raise ConfigError(redact(f"{label}: {str(error).rstrip('.')}. {_ADVICE.get(protocol, '')}".strip())) from None
    return StoragePath(system, path, protocol)


def _expanded(options: dict[str, Any], label: str, folder: Path) -> dict[str, Any]:
    found = dict(options)
    for name, value in options.items():
        if isinstance(value, dict):
            found[name] = _expanded(value, label, folder)
        elif isinstance(value, str):
            found[name] = expanded(value, label, folder)
    remember_options((name, value) for name, value in found.items() if isinstance(value, str))
    return found
