"""Fills in ${NAME}, ${NAME:-default} and ${file:PATH}. A value is never searched for further variables."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pipelines.common import redaction
from pipelines.errors import ConfigError

VARIABLE = re.compile(r"\$\{(?:(?P<name>\w+)(?::-(?P<default>[^{}]*))?|file:(?P<path>[^{}\0]+))\}")
_UNFINISHED = re.compile(r"\$\{(file:|\w+:-)")
FORMS = "${NAME}, ${NAME:-default} or ${file:PATH}, with no braces inside"
# systemd gives each service a folder of its own for secrets, so a config that they share cannot write it out.
_CREDENTIALS = "$CREDENTIALS_DIRECTORY/"
# This leaves room for a chain of certificates or a service account's key.
_MOST_BYTES = 64 * 1024
# This is how long a rotation may take to fill a file that it has emptied, or to write the second file of a login.
_ROTATION_SECONDS = 1.0

T = TypeVar("T")


def files_named(text: str, folder: Path) -> list[Path]:
    return [_path(variable, folder) for variable in VARIABLE.finditer(text) if variable["path"]]


def unset_variables(text: str) -> list[str]:
    needed = (found["name"] for found in VARIABLE.finditer(text) if found["name"] and found["default"] is None)
    return [name for name in dict.fromkeys(needed) if not os.environ.get(name, "").strip()]


def file_problems(texts_by_place: Mapping[str, str], folder: Path) -> Iterator[str]:
    """Gives one problem for each file that cannot be used, however many places name it."""
    places: dict[Path, str] = {}
    for place, text in texts_by_place.items():
        for file in files_named(text, folder):
            places.setdefault(file, place)
    for file, place in places.items():
        try:
            _content(file, place)
        except ConfigError as error:
            yield str(error)


def read_together(read: Callable[[], T], files: list[Path]) -> T:
    """Reads again if one of several files has just changed, so that a new user never goes with the old password."""
    value = read()
    return read() if len(set(files)) > 1 and _waited_for_rotation(files) else value


def with_absolute_files(text: str, folder: Path) -> str:
    """Gives a text that means the same in a config in another folder."""
    return VARIABLE.sub(lambda found: f"${{file:{folder / found['path']}}}" if _is_relative(found) else found[0], text)


def literal_forms(text: str) -> set[str]:
    """Gives the text with its defaults written out and without them, for the checks that refuse a written secret.

    Each variable that remains is a plain ${NAME}.
    """
    return {VARIABLE.sub(lambda found: found["default"] or _plain(found), text), VARIABLE.sub(_plain, text)}


def expanded(
    text: str,
    place: str,
    folder: Path,
    *,
    secret: bool = False,
    escape: Callable[[str], str] = str,
    between: Callable[[str], str] = str,
) -> str:
    """Replaces each variable with its value. A secret, which every file holds, is kept out of messages from then on.

    A run stores its config, so call this for a secret only where it is used. `escape` is applied to a value in the
    place of a secret, and `between` to the text around the variables, so that nothing it adds can become a variable.
    """

    def fill(variable: re.Match[str], before: str, after: str) -> str:
        value = _value(variable, place, folder)
        is_secret = secret or redaction.is_login_password(before, after) or "?" in before
        if variable["path"] or (is_secret and value != variable["default"]):
            redaction.remember(value)
        return escape(value) if is_secret else value

    return _filled(text, place, fill, between)


def expanded_address(text: str, place: str, folder: Path, between: Callable[[str], str] = str) -> str:
    """Fills in the URL or the path of a file or a service."""
    address = expanded(text, place, folder, escape=lambda secret: quote(secret, safe=""), between=between)
    if not address:
        raise ConfigError(f"{place} is empty. Set its variable, or give it a default.")
    if VARIABLE.search(text):
        redaction.remember_credentials_in(address)
    return address


def expanded_database_url(text: str, place: str, folder: Path) -> str:
    def fill(variable: re.Match[str], before: str, after: str) -> str:
        if variable["path"]:
            return _file_in_url(_value(variable, place, folder), before, after)
        # A variable of the environment counts as it is, even if it is empty or has blanks around it.
        as_set = os.environ.get(variable["name"])
        if as_set is None or (not as_set and variable["default"] is not None):
            as_set = _value(variable, place, folder)
        return redaction.escape_in_url(as_set, before, after)

    return read_together(lambda: _filled(text, place, fill), files_named(text, folder)).strip()


def _file_in_url(value: str, before: str, after: str) -> str:
    """A file's content is escaped in more places than a variable of the environment, which is encoded already there."""
    if before.endswith("://") and re.match(r":[^@/]*@", VARIABLE.sub(_plain, after)):
        # A user's name is no secret. To hide one such as "tablesync" would garble every message.
        return quote(value, safe="")
    redaction.remember(value)
    if before.endswith("://") and after.startswith("@"):
        return ":".join(quote(part, safe="") for part in value.split(":", 1))
    if before.lower().endswith(("?password=", "&password=")):
        return quote(value, safe="")
    return redaction.escape_in_url(value, before, after)


def expanded_name(text: str, folder: Path) -> str:
    """Fills in the name of a table, schema or folder, which is no secret."""
    if "${" in VARIABLE.sub("", text):
        raise ConfigError(f'"{text}" has a variable that is not written {FORMS}.')
    name = VARIABLE.sub(lambda variable: _value(variable, f'"{text}"', folder), text)
    if not name:
        raise ConfigError(f'"{text}" is empty. Set its variable, or give it a default.')
    return name


def _filled(
    text: str, place: str, fill: Callable[[re.Match[str], str, str], str], between: Callable[[str], str] = str
) -> str:
    """`fill` is given a variable and the text on each side of it, without other variables' paths and defaults."""
    if _UNFINISHED.search(VARIABLE.sub("", text)):
        raise ConfigError(f"{place} has a variable that is not written {FORMS}.")
    parts, end = [], 0
    for variable in VARIABLE.finditer(text):
        before, after = VARIABLE.sub(_plain, text[: variable.start()]), text[variable.end() :]
        parts += [between(text[end : variable.start()]), fill(variable, before, after)]
        end = variable.end()
    return "".join([*parts, between(text[end:])])


def _plain(variable: re.Match[str]) -> str:
    return f"${{{variable['name'] or 'FILE'}}}"


def _is_relative(variable: re.Match[str]) -> bool:
    return bool(variable["path"]) and not variable["path"].startswith(("/", "~", _CREDENTIALS))


def _path(variable: re.Match[str], folder: Path) -> Path:
    if variable["path"].startswith(_CREDENTIALS):
        return folder / os.path.expandvars(_CREDENTIALS) / variable["path"].removeprefix(_CREDENTIALS)
    # Links are followed at each read, because Kubernetes rotates a secret by replacing one.
    return folder / os.path.expanduser(variable["path"])  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _value(variable: re.Match[str], place: str, folder: Path) -> str:
    if variable["path"]:
        return _content(_path(variable, folder), place)
    value: str | None = os.environ.get(variable["name"], "").strip() or variable["default"]
    if value is None:
        raise ConfigError(f"{place} needs {variable['name']} in the environment.")
    return value


def _waited_for_rotation(files: list[Path]) -> bool:
    ages = []
    for file in files:
        with suppress(OSError):
            ages.append(abs(time.time() - file.stat().st_mtime))
    remaining = _ROTATION_SECONDS - min(ages, default=_ROTATION_SECONDS)
    if remaining > 0:
        time.sleep(remaining)
    return remaining > 0


def _content(path: Path, place: str) -> str:
    def refusal(fault: str, remedy: str = "Check that it is the file with the secret.") -> ConfigError:
        return ConfigError(f"{place} needs the file {path}, which {fault}. {remedy}")

    try:
        # To open a pipe would wait for its writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise refusal("is not a regular file")
        data = _first_bytes(path)
        if not data:
            _waited_for_rotation([path])
            data = _first_bytes(path)
    except FileNotFoundError:
        raise refusal("does not exist", "Create or mount it wherever tablesync runs.") from None
    except OSError as error:
        raise refusal(f"cannot be read: {error.strerror}", "Let the user that runs tablesync read it.") from None
    if len(data) > _MOST_BYTES:
        raise refusal(f"is larger than {_MOST_BYTES // 1024} KiB")
    try:
        text = re.sub(r"\r?\n\Z", "", data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise refusal("is not UTF-8 text", "Save it as UTF-8.")
    if not text:
        raise refusal("is empty", "Write the value into it.")
    return text


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MOST_BYTES + 1)
