"""Posts JSON to a webhook, for an alert or an onSuccess hook."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import httpx

from pipelines.errors import SyncError, TransientError
from pipelines.files.http import parse_url

_MAY_PASS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def post_json(address: str, body: Any, timeout: float, headers: Mapping[str, str] | None = None) -> None:
    """The URL's path is often its secret, so no message repeats it. The answer's body is not read."""
    url = parse_url(address)
    try:
        with httpx.stream("POST", url, json=body, headers=headers, timeout=timeout) as answer:
            if answer.is_success:
                return
    except httpx.HTTPError as error:
        raise TransientError(f"The webhook at {url.host} did not answer: {type(error).__name__}.") from None
    failure = TransientError if answer.is_server_error or answer.status_code in _MAY_PASS else SyncError
    raise failure(f"The webhook at {url.host} answered {answer.status_code}.")
