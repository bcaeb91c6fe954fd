"""Sends requests, retries them when the server is busy, and gives credentials only to their own host."""

import logging
import random
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from ssl import SSLContext
from threading import Event
from typing import IO

import httpx

from pipelines.common.hiding import quotable
from pipelines.common.redaction import redact, remember
from pipelines.config.auth import AuthConfig
from pipelines.config.variables import expanded_address
from pipelines.errors import BadFileError, SyncError
from pipelines.files import limits

RETRIED_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_FIRST_WAIT, _LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 0.5, 60, 900
_MAX_REDIRECTS = 10
_BODY_CHARACTERS_SHOWN = 200
_WEB_PAGE = re.compile(
    rb"(?is)(\xef\xbb\xbf)?(\s|<!--.*?-->|<\?xml.*?>)*+<(!doctype\s+html|html|head|body|meta|script|title|h1|br)[\s/>]"
)
_NOT_JSON_NAME = re.compile(r"(?i)\.([ct]sv|xls[xbm]?|ods|parquet|zip)$")

log = logging.getLogger(__name__)
# httpx logs each URL and httpcore each answer's headers, and both can hold a token.
for _library in ("httpx", "httpcore", "oauthlib"):
    logging.getLogger(_library).setLevel(logging.WARNING)


def origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def safe_url(url: httpx.URL) -> str:
    return redact(str(url.copy_with(userinfo=b"", query=None, fragment=None)))


def parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise SyncError("The URL cannot be read. It should look like https://host/path.")


class StatusError(SyncError):
    """The server answered with a status that asking again will not change."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _RetryableError(Exception):
    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class Client:
    def __init__(
        self,
        base_url: httpx.URL,
        headers: Mapping[str, str],
        timeout: float = 60,
        retries: int = 5,
        tls: SSLContext | None = None,
        auth: AuthConfig | None = None,
        folder: Path = Path(),
    ) -> None:
        """`headers`, a login in the URL and the tokens of `auth` are sent only to that URL's scheme, host and port.

        The files that `auth` names are found from `folder`.
        """
        self._folder = folder
        self._base_url, self._headers, self._retries = base_url, headers, retries
        self._login = httpx.BasicAuth(base_url.username, base_url.password) if base_url.userinfo else None
        if base_url.password:
            remember(base_url.password)
        self._tokens = None
        if auth:
            if self._login or any(name.lower() == "authorization" for name in headers):
                raise SyncError(
                    f'{safe_url(base_url)} has "auth", and also a login or an Authorization header. Keep one.'
                )
            from pipelines.files.oauth import AccessTokens

            self._tokens = AccessTokens(auth, folder, partial(self._ask_for_token, auth, timeout, tls))
        self._session = httpx.Client(
            verify=tls or True, timeout=timeout, headers={"User-Agent": "tablesync", "Accept-Encoding": "gzip"}
        )
        self.stopped = Event()
        self.retried_statuses = RETRIED_STATUSES

    def close(self) -> None:
        self._session.close()

    def download(
        self,
        url: httpx.URL,
        into: IO[bytes],
        limit: int | None = None,
        body: bytes | None = None,
        headers: Iterable[tuple[str, str]] = (),
    ) -> httpx.Response:
        """With a body, the request is a POST. It is tried again as a GET is, so it must change nothing."""
        send = partial(self._following_redirects, url, into, limit, body, {**self._headers, **dict(headers)})
        for attempt in range(self._retries + 1):
            try:
                return self._renewing_token(send)
            except _RetryableError as error:
                reason, wait = str(error), error.wait
            except (httpx.LocalProtocolError, UnicodeError):
                raise SyncError(f"{safe_url(url)}: a header holds a character that HTTP cannot carry.") from None
            except (httpx.TransportError, httpx.DecodingError) as error:
                reason, wait = redact(f"{type(error).__name__}: {error}").rstrip(". "), None
                if "CERTIFICATE_VERIFY_FAILED" in reason:
                    raise SyncError(f"{safe_url(url)}: {reason}.") from None
            if wait is None:
                wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_BACKOFF) * random.uniform(1, 1.5)
            if wait > _LONGEST_RETRY_AFTER:
                raise SyncError(
                    f"{safe_url(url)}: {reason}, and asks to wait {wait:,.0f} s. The limit is {_LONGEST_RETRY_AFTER} s."
                )
            if attempt < self._retries:
                log.warning("%s: %s. Trying again in %.1f s.", safe_url(url), reason, wait)
                if self.stopped.wait(wait):
                    break
        raise SyncError(f"{safe_url(url)}: {reason}. Gave up after try {attempt + 1}.")

    def download_file(self, url: httpx.URL, into: IO[bytes]) -> None:
        """Refuses a successful answer that is not the whole file."""
        if fault := _why_not_the_file(url, self.download(url, into), into):
            raise SyncError(f"{safe_url(url)}: {fault}.")

    def _ask_for_token(
        self, auth: AuthConfig, timeout: float, tls: SSLContext | None, headers: Mapping[str, str], body: bytes
    ) -> bytes:
        """Raises no StatusError, which a caller would take for the service's own answer."""
        try:
            url = parse_url(expanded_address(auth.token_url, "auth.tokenUrl", self._folder))
            with closing(Client(url, headers, timeout, self._retries, tls)) as client:
                client.stopped = self.stopped
                client.download(url, answer := BytesIO(), limits.MEBIBYTE, body)
        except SyncError as error:
            is_refusal = isinstance(error, StatusError) and error.status in (400, 401, 403)
            other = "form" if auth.client_authentication == "basic" else "basic"
            advice = f' Check clientId, clientSecret and scope, or set "clientAuthentication": "{other}".'
            raise SyncError(f"auth.tokenUrl gave no token. {error}{advice if is_refusal else ''}") from None
        return answer.getvalue()

    def _renewing_token(self, send: Callable[[], httpx.Response]) -> httpx.Response:
        """A token can be revoked, or expire unannounced. A new one that is refused too ends the request."""
        try:
            return send()
        except StatusError as error:
            if not (self._tokens and error.status == httpx.codes.UNAUTHORIZED):
                raise
        self._tokens.renew()
        try:
            return send()
        except StatusError as error:
            if error.status != httpx.codes.UNAUTHORIZED:
                raise
            advice = "A new access token did not help. Check auth.scope, and any audience in auth.form."
            raise StatusError(f"{error} {advice}", error.status) from None

    def _following_redirects(
        self, url: httpx.URL, into: IO[bytes], limit: int | None, body: bytes | None, own_headers: Mapping[str, str]
    ) -> httpx.Response:
        for _ in range(_MAX_REDIRECTS):
            is_same_origin = origin(url) == origin(self._base_url)
            headers, login = (own_headers, self._login) if is_same_origin else ({}, None)
            if is_same_origin and self._tokens:
                headers = {**headers, **self._tokens.header()}
            if not is_same_origin:
                if body is not None:
                    raise SyncError(
                        f"{safe_url(self._base_url)} points at {safe_url(url)}, but the body of a POST is not sent "
                        "to another scheme, host or port. If that is the right address, put it in the config."
                    )
                # Cookies are matched by host name alone, so they would reach another port or scheme.
                self._session.cookies.clear()
            method, address = "GET" if body is None else "POST", url.copy_with(userinfo=b"")
            with self._session.stream(method, address, headers=headers, content=body, auth=login) as response:
                if not response.has_redirect_location:
                    _check_status(response, is_same_origin, self.retried_statuses)
                    _save(response, into, limit)
                    return response
            url = self.next_url(url, response.headers["Location"])
            body = _body_after_redirect(response, url, body)
        raise SyncError(f"{safe_url(url)}: more than {_MAX_REDIRECTS} redirects.")

    def next_url(self, current: httpx.URL, given: str) -> httpx.URL:
        """A server may echo our query, and so a token in it, in a link to another host."""
        try:
            url = parse_url(str(current.join(given)))
        except (httpx.InvalidURL, SyncError):
            raise SyncError(f"{safe_url(current)} points at something that is no HTTP URL.") from None
        if origin(url) != origin(self._base_url) and redact(str(url)) != str(url):
            raise SyncError(
                f"{safe_url(current)} points at another host, {url.host}, with a secret of ours in the URL."
            )
        return url


def _body_after_redirect(response: httpx.Response, target: httpx.URL, body: bytes | None) -> bytes | None:
    """A browser answers 301 and 302 with a GET, which would lose the filter or the cursor that the body holds."""
    if body is not None and response.status_code in (httpx.codes.MOVED_PERMANENTLY, httpx.codes.FOUND):
        raise SyncError(
            f"{safe_url(response.url)} answers a POST with a redirect ({response.status_code}) to {safe_url(target)}, "
            "which would drop its body. If that is the right address, put it in the config."
        )
    return None if response.status_code == httpx.codes.SEE_OTHER else body


def _check_status(response: httpx.Response, is_same_origin: bool, retried: set[int]) -> None:
    status = f"it answers {response.status_code} {response.reason_phrase}".strip()
    if response.status_code in retried:
        raise _RetryableError(status, _retry_after(response.headers.get("Retry-After", "")))
    if not response.is_success:
        body = quotable(redact(next(response.iter_text(limits.MEBIBYTE), ""))[:_BODY_CHARACTERS_SHOWN])
        note = "" if is_same_origin else " It is another host than the config's, so it was sent no credentials."
        detail = f": {' '.join(body.split())}" if body else ""
        raise StatusError(f"{safe_url(response.url)}: {status}{detail}.{note}", response.status_code)


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(float(header), 0)
    with suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds(), 0)
    return None


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx takes a gzip stream that was cut off for a whole one, and drops every member after the first."""
    member = None
    for data in blocks:
        while data:
            if member is None or (member.eof and data.startswith(b"\x1f")):
                member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            elif member.eof:
                break
            try:
                yield member.decompress(data)
            except zlib.error as error:
                raise httpx.DecodingError(str(error)) from None
            data = member.unused_data
    if member and not member.eof:
        raise httpx.DecodingError("the compressed answer was cut off")


def _why_not_the_file(url: httpx.URL, response: httpx.Response, content: IO[bytes]) -> str | None:
    start, size = content.read(4096), content.seek(0, 2)
    content.seek(0)
    status, span = response.status_code, response.headers.get("Content-Range")
    if (span or status == httpx.codes.PARTIAL_CONTENT) and size:
        sent = response.num_bytes_downloaded
        if span != f"bytes 0-{sent - 1}/{sent}" and (status != httpx.codes.OK or str(span).startswith("bytes")):
            return f"it sends only a part of the file ({span or status}). Remove any Range header, or ask its owner"
    elif status not in (httpx.codes.OK, httpx.codes.NON_AUTHORITATIVE_INFORMATION):
        return f"it answers {status} {response.reason_phrase} in place of the file. Run again once the file is there"
    if _WEB_PAGE.match(start):
        return f"the answer from {safe_url(response.url)} is a web page, and not the file. Check the URL and the login"
    is_json = "json" in response.headers.get("Content-Type", "") and re.match(rb'\s*\{\s*"', start)
    if is_json and _NOT_JSON_NAME.search(url.path):
        return "the answer is a JSON message, and not the file. Check the URL and the login"
    return None


def _save(response: httpx.Response, into: IO[bytes], limit: int | None) -> None:
    into.seek(0)
    into.truncate()
    is_gzip = response.headers.get("Content-Encoding", "").lower() == "gzip"
    for data in _gunzipped(response.iter_raw()) if is_gzip else response.iter_bytes():
        into.write(data)
        try:
            limits.check_expansion(response.num_bytes_downloaded, into.tell())
        except BadFileError as error:
            raise BadFileError(f"{safe_url(response.url)}: {error}") from None
        if limit and into.tell() > limit:
            raise SyncError(f"{safe_url(response.url)}: a page is larger than {limit >> 20} MiB, which is the limit.")
    into.seek(0)
