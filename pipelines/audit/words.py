"""Puts the names, values and dates of the audit trail into words."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

_MONTHS = "January February March April May June July August September October November December"
_DATE_AND_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d.*))?")
_BETWEEN_WORDS = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z])")
_NO_VALUE, _EMPTY_TEXT = "no value", "empty text"


def day(when: date) -> str:
    return f"{when.day} {_MONTHS.split()[when.month - 1]} {when.year}"


def as_date(text: str | None) -> date | None:
    """A stored date may be one that Python has no form for, such as infinity."""
    with suppress(ValueError):
        if found := _DATE_AND_TIME.fullmatch(text or ""):
            return date.fromisoformat(found[1])
    return None


def value(text: str | None) -> str:
    """Quotes text only where it could be misread. It is never cut, since two values may differ only at their ends."""
    if not text:
        return _NO_VALUE if text is None else _EMPTY_TEXT
    if when := as_date(text):
        return f"{day(when)} {text[11:]}".rstrip()
    is_plain = text.isprintable() and text == " ".join(text.split()) and text not in (_NO_VALUE, _EMPTY_TEXT)
    return text if is_plain else repr(text)


def name(identifier: str) -> str:
    """Gives "org ID" for org_id, OrgId or ORG_ID."""
    parts = [part.lower() for part in _BETWEEN_WORDS.split(identifier) if part]
    return " ".join("ID" if part == "id" else part for part in parts) or identifier


def series(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    return capital(text) + ("" if text.endswith((".", "!", "?")) else ".")
