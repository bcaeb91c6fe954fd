"""Keeps passwords out of text that came from a driver or from the user's code."""

import re
from urllib.parse import quote

_passwords: set[str] = set()


def remember(password: str) -> None:
    _passwords.update({password, quote(password, safe="")})


def redact(text: str) -> str:
    for password in sorted(_passwords, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
    return text
