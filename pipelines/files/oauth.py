"""Gets OAuth2 access tokens by client credentials. oauthlib writes the request and reads the answer."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from math import inf
from pathlib import Path
from time import monotonic
from urllib.parse import quote, quote_plus, urlencode

from oauthlib.oauth2 import BackendApplicationClient, MissingTokenError, OAuth2Error

from pipelines.common.redaction import redact, remember, remember_token
from pipelines.config.auth import AuthConfig
from pipelines.config.variables import expanded, files_named, read_together
from pipelines.errors import SyncError

# A token is renewed a tenth of its life before it expires, and at most this many seconds before.
_LONGEST_MARGIN = 60


class AccessTokens:
    def __init__(self, config: AuthConfig, folder: Path, post: Callable[[Mapping[str, str], bytes], bytes]) -> None:
        """`post` sends headers and a body to the token URL, and gives the answer."""
        self._post = post
        self._client_id, secret = read_together(
            lambda: (
                expanded(config.client_id, "auth.clientId", folder),
                expanded(config.client_secret, "auth.clientSecret", folder, secret=True),
            ),
            files_named(config.client_id + config.client_secret, folder),
        )
        self._headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        login = b64encode(f"{_for_basic(self._client_id).replace(':', '%3A')}:{_for_basic(secret)}".encode()).decode()
        # A server may quote the request in its error.
        for form_of_secret in (login, _for_basic(secret), quote_plus(secret), secret.replace("/", "\\/")):
            remember(form_of_secret)
        in_form = config.client_authentication == "form"
        if not in_form:
            self._headers["Authorization"] = f"Basic {login}"
        fields = {
            name: expanded(
                str(value).lower() if isinstance(value, bool) else str(value), f"auth.form.{name}", folder, secret=True
            )
            for name, value in config.form.items()
        }
        self._body: str = BackendApplicationClient(self._client_id).prepare_request_body(
            urlencode(fields),
            scope=[expanded(scope, "auth.scope", folder) for scope in config.scope],
            include_client_id=in_form,
            client_secret=secret if in_form else None,
        )
        self._token, self._renew_at = "", -inf

    def header(self) -> dict[str, str]:
        if monotonic() >= self._renew_at:
            self.renew()
        remember_token(self._token)
        return {"Authorization": f"Bearer {self._token}"}

    def renew(self) -> None:
        """No error shows the answer, since it may hold a token that we did not recognise."""
        asked_at = monotonic()
        answer = self._post(self._headers, self._body.encode()).decode("utf-8-sig", "replace")
        try:
            # This client is not told the scope, since it would refuse a token whose scope is written another way.
            granted = BackendApplicationClient(self._client_id).parse_request_body_response(answer)
        except (MissingTokenError, ValueError, TypeError, AttributeError, OverflowError):
            granted = {}
        except OAuth2Error as error:
            reason = redact(f"{error.error} {error.description or ''}").strip(". ")
            raise SyncError(f'auth.tokenUrl gave no token: {reason}. Check the keys of "auth".') from None
        if not (granted.get("access_token") and isinstance(granted["access_token"], str)):
            raise SyncError(
                "The answer of auth.tokenUrl has no access_token, or an expires_in that is no number. "
                "Check that it is the token endpoint, and not a login page."
            )
        self._token, life = granted["access_token"], granted.get("expires_in") or inf
        self._renew_at = asked_at + life - min(life / 10, _LONGEST_MARGIN)


def _for_basic(text: str) -> str:
    """OAuth2 has a server URL-decode the login, but many do not. So only what decoding would change is encoded."""
    return re.sub("[%+]", lambda found: quote(found[0]), text)
