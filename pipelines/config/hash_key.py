"""The secret key of `hash`: how a run stores it without giving it away, and how two keys are told apart."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, PlainSerializer

from pipelines.common import redaction
from pipelines.config.variables import VARIABLE, expanded
from pipelines.errors import ConfigError

_SHORTEST = 16
_TOO_SHORT = f"has fewer than {_SHORTEST} characters, so it could be guessed. Make one with `openssl rand -hex 32`"
_ROUNDS = 100_000
_REFERENCE = "written in the config, with the check value "
_written_keys: set[str] = set()


class _WrittenKey(str):
    """A key that stands in the config itself. Each process that loads the config, or is handed it, gets to know it."""

    __slots__ = ()

    def __new__(cls, text: str) -> Self:
        _written_keys.add(text)
        redaction.remember(text)
        return super().__new__(cls, text)

    def __repr__(self) -> str:
        return "***"


@lru_cache(maxsize=256)
def check_value(key: str) -> str:
    """The ledger stores this. It is slow on purpose, so that a guess at the key costs more here than on a hash."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"tablesync hash key", _ROUNDS)[:8].hex()


def key_of(setting: str, folder: Path) -> str:
    """Takes the `key` of a config or of a stored run."""
    if setting.startswith(_REFERENCE):
        setting = next((key for key in _written_keys.copy() if _REFERENCE + check_value(key) == setting), "")
        if not setting:
            raise ConfigError("The key of hash is not the one with which the run was started. Sync again.")
    key = expanded(setting, "The key of hash", folder, secret=True)
    if len(key) < _SHORTEST:
        raise ConfigError(f"The key of hash {_TOO_SHORT}.")
    return key


def _validated(text: str) -> str:
    variable = VARIABLE.fullmatch(text)
    if text.startswith(_REFERENCE) or (variable and not variable["default"]):
        return text
    if "${" not in text and len(text) < _SHORTEST:
        raise ValueError(_TOO_SHORT)
    return _WrittenKey(text)


def _to_store(text: str) -> str:
    return _REFERENCE + check_value(text) if isinstance(text, _WrittenKey) else text


HashKey = Annotated[str, AfterValidator(_validated), PlainSerializer(_to_store, return_type=str)]
