"""Reads from the environment who may use the dashboard, and in which role."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Self

from pipelines.config.variables import expanded
from pipelines.errors import UsageError

LOGIN = "TABLESYNC_WEB_LOGIN"
OPERATOR_LOGINS = "TABLESYNC_WEB_OPERATOR_LOGINS"
VIEWER_LOGINS = "TABLESYNC_WEB_VIEWER_LOGINS"
PROXIES = "TABLESYNC_WEB_PROXIES"
USER_HEADER = "TABLESYNC_WEB_USER_HEADER"
GROUPS_HEADER = "TABLESYNC_WEB_GROUPS_HEADER"
OPERATOR_USERS = "TABLESYNC_WEB_OPERATOR_USERS"
OPERATOR_GROUPS = "TABLESYNC_WEB_OPERATOR_GROUPS"
# Each of these variables would do nothing without the other.
_NEEDS = {
    USER_HEADER: PROXIES,
    OPERATOR_USERS: USER_HEADER,
    GROUPS_HEADER: USER_HEADER,
    OPERATOR_GROUPS: GROUPS_HEADER,
}


@dataclass(frozen=True)
class Access:
    # Each login is user:password.
    operators: Sequence[str] = field(default=(), repr=False)
    viewers: Sequence[str] = field(default=(), repr=False)
    proxies: Sequence[IPv4Network | IPv6Network] = ()
    user_header: str | None = None
    groups_header: str | None = None
    # Whoever else a proxy names is a viewer.
    operator_users: Sequence[str] = ()
    operator_groups: Sequence[str] = ()

    @classmethod
    def from_environment(cls) -> Self:
        for variable, needed in _NEEDS.items():
            if _text(variable) and not _text(needed):
                raise UsageError(f"{variable} needs {needed}. Set both, or neither.")
        login = _secret(LOGIN)
        if login and not all(login.partition(":")):
            raise UsageError(f"{LOGIN} should be user:password.")
        access = cls(
            operators=[*filter(None, [login]), *_logins(OPERATOR_LOGINS)],
            viewers=_logins(VIEWER_LOGINS),
            proxies=list(map(_network, listed(_text(PROXIES)))),
            user_header=_header(USER_HEADER),
            groups_header=_header(GROUPS_HEADER),
            operator_users=listed(_text(OPERATOR_USERS)),
            operator_groups=listed(_text(OPERATOR_GROUPS)),
        )
        for name, count in Counter(login.partition(":")[0] for login in access.logins).items():
            if count > 1:
                raise UsageError(f'The dashboard has {count} logins for "{name}". Give each user one.')
        if access.proxies and access.is_open:
            raise UsageError(
                f"With {PROXIES} alone, everyone who reaches the proxy would be an operator. "
                f"Set {USER_HEADER}, or a login."
            )
        return access

    @property
    def logins(self) -> list[str]:
        return [*self.operators, *self.viewers]

    @property
    def is_open(self) -> bool:
        """Nobody is asked who they are, so the dashboard must stay on loopback."""
        return not (self.logins or self.user_header)

    def is_proxy(self, address: str) -> bool:
        try:
            return any(ip_address(address) in network for network in self.proxies)
        except ValueError:
            return False


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _secret(variable: str) -> str:
    text = os.environ.get(variable, "")
    return expanded(text, variable, Path.cwd()) if "${file:" in text else text


def _logins(variable: str) -> list[str]:
    """Each has a line of its own, because a password may hold a comma."""
    lines = enumerate((line.strip() for line in _secret(variable).split("\n")), 1)
    logins = {number: line for number, line in lines if line and not line.startswith("#")}
    for number, login in logins.items():
        if not all(login.partition(":")):
            raise UsageError(f"Line {number} of {variable} should be user:password.")
    if _text(variable) and not logins:
        raise UsageError(f"{variable} has only comments. Add a login, or unset it.")
    return list(logins.values())


def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(text)
    except ValueError:
        raise UsageError(f'{PROXIES}: "{text}" should be an address or a network, such as 10.0.0.0/24.') from None
    if network.prefixlen == 0:
        raise UsageError(f"{PROXIES}: {text} would let anyone claim to be anyone. Give the proxy's own address.")
    return network


def _header(variable: str) -> str | None:
    # Waitress drops each header that has an underscore in its name.
    if not re.fullmatch(r"[A-Za-z0-9-]*", name := _text(variable)):
        raise UsageError(f'{variable}: "{name}" may hold only letters, digits and hyphens, as X-Forwarded-User does.')
    return name or None
