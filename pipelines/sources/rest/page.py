"""Reads one answer of a REST service: its records, and the signs beside them. An error is never taken for a page."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import httpx

from pipelines.common import names
from pipelines.common.hiding import quotable
from pipelines.common.redaction import redact
from pipelines.errors import SyncError
from pipelines.files.formats import json
from pipelines.sources.rest.paths import ABSENT, is_list_of_links, is_within, value_at, values_beside
from pipelines.sources.rest.signs import HEADER, Meaning, Sign, header_sign, meaning_of

_ERROR_CHARACTERS_SHOWN = 200
# PostgREST writes 0-24/3573, and others put a unit such as "items" before it. A range of bytes counts no records.
_RANGE_OF_RECORDS = re.compile(r"(?!bytes)(\w+[ =])?(\d+-\d+|\*)/(?P<total>\d+|\*)")
_KEYS_OF_AN_ERROR = {"message", "code", "status", "detail", "fields"}


class NoPageError(SyncError):
    """The answer has a good status, but it reports an error or it is no page of records."""


class Page:
    def __init__(
        self, name: str, response: httpx.Response, body: bytes, records_path: str | None, ignored: Sequence[str]
    ) -> None:
        """`name` starts each message. With no `records_path`, the records are the answer itself or its only list."""
        self.name, self.response, self._ignored = name, response, ignored
        self.document = self._parsed(body)
        self.records_path = _only_list(self.document) if records_path is None else records_path
        # Some services answer with a bare [] when they have nothing, whatever they wrap their records in.
        if isinstance(self.document, list) and not (self.records_path or "").startswith("["):
            self.records_path = ""
        elif self.records_path == "" and self.document is not None:
            # The earlier pages were bare lists, so all that this one holds is beside the records.
            self.records_path = None
        found: Any = ABSENT if self.records_path is None else value_at(self.document, self.records_path)
        signs = [sign for sign in self._signs() if not (found and sign.value is found)]
        self.signs = [sign for sign in signs if not self._is_ignored(sign)]
        self._refuse_errors(self.signs)
        self.has_ignored_error = any(sign.meaning is Meaning.ERROR for sign in signs)
        self.has_list = found is not ABSENT
        self.records: list[dict[str, Any]] = [] if found is None or found is ABSENT else found
        if not (isinstance(self.records, list) and all(isinstance(record, dict) for record in self.records)):
            raise self.no_list()
        self._refuse_error_as_record()

    def _parsed(self, body: bytes) -> Any:
        if self.response.status_code == httpx.codes.ACCEPTED:
            raise NoPageError(f"{self.name} is answered with 202 Accepted, so its records are not ready. Run again.")
        if not body.strip():
            raise NoPageError(f"{self.name} is answered with {self.response.status_code} and an empty body. Run again.")
        try:
            return json.parse(body.decode(self.response.charset_encoding or "utf-8"))
        except (ValueError, LookupError) as error:
            raise NoPageError(f"{self.name} is not JSON: {error}.") from None

    def _signs(self) -> Iterator[Sign]:
        for path, keys, value in values_beside(self.document, self.records_path):
            meaning = meaning_of(keys, value)
            is_own_address = meaning is Meaning.UNKNOWN and value in (self.response.url.path, str(self.response.url))
            yield Sign(path, value, Meaning.HARMLESS if is_own_address else meaning)
        yield from filter(None, (header_sign(name, value) for name, value in self.response.headers.items()))
        if link := self.next_link:
            yield Sign(f"{HEADER}link", link, Meaning.NEXT)
        if (given := self.range_of_records) and given["total"] != "*":
            yield Sign(f"{HEADER}content-range", given["total"], Meaning.TOTAL)

    def _is_ignored(self, sign: Sign) -> bool:
        """To ignore an object does not hide a next link or an error that turns up in it one day."""
        if sign.path.startswith(HEADER):
            return sign.path in (path.lower() for path in self._ignored)
        is_unknown = sign.meaning is Meaning.UNKNOWN
        return any(is_within(sign.path, path) if is_unknown else sign.path == path for path in self._ignored)

    def _refuse_errors(self, signs: Sequence[Sign]) -> None:
        if errors := [sign for sign in signs if sign.meaning is Meaning.ERROR]:
            messages = [sign for sign in signs if sign.path == "message"]
            said = ", ".join(f'"{sign.path}": {_error_text(sign.value)}' for sign in [*errors, *messages])
            shown = quotable(redact(said)[:_ERROR_CHARACTERS_SHOWN])
            keys = names.listing([sign.path for sign in errors])
            raise NoPageError(
                f"{self.name} reports an error or an incomplete result: {shown}. "
                f'Run again. If the records are complete all the same, list {keys} in "ignore".'
            )

    def _refuse_error_as_record(self) -> None:
        if len(self.records) == 1 and self.records_path == "":
            signs = [Sign(key, value, meaning_of([key], value)) for key, value in self.records[0].items()]
            if all(sign.meaning is Meaning.ERROR or sign.path in _KEYS_OF_AN_ERROR for sign in signs):
                self._refuse_errors([sign for sign in signs if not self._is_ignored(sign)])

    def no_list(self) -> NoPageError:
        keys = f" It has {names.listing(self.document)}." if isinstance(self.document, dict) and self.document else ""
        where = f" at {self.records_path}" if self.records_path else ""
        remedy = 'Set "records" to where they are, or run again if the service failed'
        return NoPageError(f"{self.name} has no list of objects{where}.{keys} {remedy}.")

    @cached_property
    def lines(self) -> list[str]:
        return [json.serialise(record) for record in self.records]

    @property
    def next_link(self) -> str | None:
        links = self.response.links.values()
        return next((link["url"] for link in links if "next" in link.get("rel", "").lower().split()), None)

    @property
    def range_of_records(self) -> re.Match[str] | None:
        return _RANGE_OF_RECORDS.fullmatch(self.response.headers.get("Content-Range", ""))

    def value(self, path: str | None) -> Any:
        """Gives what a setting of the paging points at, or ABSENT."""
        if path is None:
            return ABSENT
        if path.lower() == f"{HEADER}content-range":
            return given["total"] if (given := self.range_of_records) else ABSENT
        if path.lower().startswith(HEADER):
            return self.response.headers.get(path[len(HEADER) :].strip(), ABSENT)
        return value_at(self.document, path)

    def keys_beside(self) -> str:
        """Gives a sentence to add to a message."""
        return f" Beside its records it has {names.listing([sign.path for sign in self.signs])}." if self.signs else ""

    def having(self, *meanings: Meaning) -> list[Sign]:
        return [sign for sign in self.signs if sign.meaning in meanings]


def _only_list(document: Any) -> str | None:
    """Errors, warnings and links are not records, even where they are the only list."""
    lists = [key for key, value in document.items() if isinstance(value, list)] if isinstance(document, dict) else []
    if len(lists) != 1:
        return None
    [key] = lists
    is_about_the_answer = meaning_of([key], True) is Meaning.ERROR or key.lower() == "warnings"
    is_paging = key.lower().strip("_") == "links" and is_list_of_links(document[key])
    return None if is_about_the_answer or is_paging else str(key)


def _error_text(value: Any) -> str:
    """GraphQL's errors come with places and paths, of which the message is what a person needs."""
    first = value[0] if isinstance(value, list) else value
    return json.serialise(first.get("message", first) if isinstance(first, dict) else first)
