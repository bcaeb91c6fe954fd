"""Recognises the secrets in URLs and options, and keeps them out of messages and of stored or printed configs.

Every pattern that says where a secret stands is in this module.
"""

import ipaddress
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, unquote_plus

_VARIABLE = r"\$\{\w+\}"
# The options of a database connection that hold a secret have one of these in their names.
_PASSWORD_WORDS = "passw|pwd|secret|token"
# Headers and query parameters of web services and file stores have more names for one.
_CREDENTIAL_WORDS = rf"{_PASSWORD_WORDS}|authoriz|cookie|credential|signature|api.?key|access.?key|\bkey\b|\bsig\b"

_PASSWORD_IN_LOGIN = re.compile(rf"(?:[^:/]*://)?+[^:/]*:(?!{_VARIABLE}@)(?P<password>[^@]+)@")
# This matches a URL's own options and those of an ODBC connection string, where braces may enclose the value.
_PASSWORD_IN_OPTION = re.compile(
    rf"(?i)({_PASSWORD_WORDS})\w*[\s+]*=(?![\s+]*({_VARIABLE}|\{{{_VARIABLE}\}})?([;&]|\Z))"
)
_CREDENTIAL_IN_ADDRESS = re.compile(
    rf"(?i)://[^/:@]*:(?!\$\{{)[^/@]+@|[?&][\w-]*({_CREDENTIAL_WORDS})[\w-]*=(?!\$\{{)[^&]"
)
# A password may have a bare @ or /, and a web server may take a token in place of the user's name.
_SECRET_IN_ADDRESS = re.compile(
    r"(?i)(?:\A[^:/]*://[^/:@]*:(?P<password>[^/]+|(?!\d+/).+)(?=@))|(?:\Ahttps?://(?P<token>[^/:@]+)(?=:?@))"
    rf"|[?&](?P<name>[\w-]*(?:{_CREDENTIAL_WORDS})[\w-]*)=(?P<parameter>[^&]+)"
)
_BEFORE_PASSWORD_OPTION = ("?pwd=", "&pwd=", "_password=")
_BEFORE_ODBC_PASSWORD = re.compile(r"(?i)[?&]odbc_connect=([^&]*;)?\s*(pwd|password)=(?P<brace>\{?)$")
# A shorter secret is hidden only as a whole word, since it may be part of another word by chance.
_TOO_LONG_FOR_CHANCE = 16

_secrets: set[str] = set()
# A worker gets new access tokens for as long as it lives, so only those that it used last are kept.
_tokens: deque[set[str]] = deque(maxlen=256)


def remember(secret: str) -> None:
    """Makes `redact` hide this secret, both as it is typed and as a URL encodes it."""
    # A library's error may also show it as Python escapes it, for example if it has a line break.
    if secret.strip():
        _secrets.update({secret, quote(secret, safe=""), repr(secret)[1:-1], repr(secret.encode())[2:-1]})


def remember_credentials_in(address: str) -> None:
    """Remembers the secret query parameters of a URL, which a variable may have held whole."""
    for name, value in parse_qsl(address.partition("?")[2]):
        if names_credential(name):
            remember(value)


def remember_token(token: str) -> None:
    """Like `remember`, for a secret that soon expires. Call it each time that the token is sent."""
    forms = {token, quote(token, safe=""), token.replace("/", "\\/")}
    with suppress(ValueError, IndexError):
        _tokens.remove(forms)
    _tokens.append(forms)


def remember_options(options: Iterable[tuple[str, str]]) -> None:
    """Remembers the value of each option that is named like a password, also as ODBC escapes it."""
    for name, value in options:
        if value and re.search(_PASSWORD_WORDS, name, re.IGNORECASE):
            remember(value)
            remember(value.replace("}", "}}"))


def redact(text: str) -> str:
    """Hides every remembered secret in a text, such as an error from a driver or from the user's code."""
    found = [secret for secret in _secrets.union(*_tokens.copy()) if secret in text]
    for secret in sorted(found, key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= _TOO_LONG_FOR_CHANCE else rf"(?<!\w){pattern}(?!\w)", "***", text)
    return text


def may_be_url(name: str) -> bool:
    """Tells whether a connection's name looks like a URL. No message may quote it then, as it may hold a password."""
    return bool(re.search("[:=@]", name))


def names_credential(header_or_parameter: str) -> bool:
    return bool(re.search(_CREDENTIAL_WORDS, header_or_parameter, re.IGNORECASE))


def holds_credential(address: str) -> bool:
    """Tells whether the address of a file or a service has a secret written out, and not as ${NAME}."""
    return bool(_CREDENTIAL_IN_ADDRESS.search(address))


class Secret(NamedTuple):
    what: str
    value: str


def with_variables(address: str, prefix: str) -> tuple[str, dict[str, Secret]]:
    """Puts a variable in the place of each secret in the URL of a file, and gives the secret of each variable."""
    secrets: dict[str, Secret] = {}

    def replace(found: re.Match[str]) -> str:
        part = str(found.lastgroup)
        if found[part].startswith("${"):
            return found[0]
        variable = f"{prefix}_{(found['name'] or part).upper().replace('-', '_')}"
        while variable in secrets:
            variable += "_2"
        # Where the URL is filled in, a password and a parameter are encoded again.
        value = {"password": unquote, "parameter": unquote_plus}.get(part, str)(found[part])
        secrets[variable] = Secret(f'parameter "{found["name"]}"' if found["name"] else part, value)
        remember(value)
        return f"{address[found.start() : found.start(part)]}${{{variable}}}"

    return _SECRET_IN_ADDRESS.sub(replace, address) if "://" in address else address, secrets


def replace_password(url: str, replacement: str) -> str | None:
    """Replaces the password of a database URL's login, unless it is already a variable.

    It gives None if a secret would remain: one in an option, or the rest of a password that has a bare @ in it.
    """
    login = _PASSWORD_IN_LOGIN.match(url)
    if _PASSWORD_IN_OPTION.search(unquote(url)) or (login and "@" in url[login.end() :]):
        return None
    return url[: login.start("password")] + replacement + url[login.end("password") :] if login else url


def is_login_password(before: str, after: str) -> bool:
    """Tells whether the place between these two parts of a URL is that of the password in user:password@host."""
    return before.endswith(":") and after.startswith("@")


def escape_in_url(value: str, before: str, after: str) -> str:
    """Escapes a variable's value for its place in a database URL, if that is a password or a connection string."""
    if odbc := _BEFORE_ODBC_PASSWORD.search(unquote(before)):
        value = value.replace("}", "}}")
        return quote(value if odbc["brace"] else f"{{{value}}}", safe="")
    is_password = is_login_password(before, after) or before.lower().endswith(_BEFORE_PASSWORD_OPTION)
    # A connection string with no = is encoded already.
    is_connection_string = before.lower().endswith("odbc_connect=") and "=" in value
    return quote(value, safe="") if is_password or is_connection_string else value


def is_loopback(address: str) -> bool:
    """Tells whether an address stays on this machine, so that no network can see what is sent to it."""
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return address == "localhost"
