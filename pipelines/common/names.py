"""Matches the names that people type against the names that exist."""

import difflib
import fnmatch
import re
import shlex
from collections.abc import Collection, Iterable

from pipelines.errors import SyncError, UnknownColumnError

_MOST_LISTED = 12


def find(name: str, among: Collection[str]) -> str | None:
    """Gives the exact name, or else the only one that differs from it in letter case alone."""
    if name in among:
        return name
    alike = [known for known in among if known.casefold() == name.casefold()]
    if len(alike) > 1:
        raise SyncError(f'"{name}" could mean {listing(alike)}. Write it in its exact letter case.')
    return alike[0] if alike else None


def require(name: str, among: Collection[str], *, wanted_by: str, place: str) -> str:
    found = find(name, among)
    if found is None:
        message = f'{wanted_by} names column "{name}", which is not in {place}. {suggest(name, among)}'
        raise UnknownColumnError(message, name)
    return found


def suggest(name: str, among: Collection[str]) -> str:
    folded = {known.casefold(): known for known in among}
    near = difflib.get_close_matches(name.casefold(), folded, n=1)
    if near:
        return f'Did you mean "{folded[near[0]]}"?'
    return f"Choose from {listing(among)}." if among else "There are none."


def listing(names: Collection[str]) -> str:
    shown = ", ".join(f'"{name}"' for name in list(names)[:_MOST_LISTED])
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def matching(glob: str, known: Iterable[str]) -> list[str]:
    """Gives the names that a glob matches, in any letter case."""
    matches = re.compile(fnmatch.translate(glob.casefold())).match
    return [name for name in known if matches(name.casefold())]


def command(verb: str, name: str, options: str = "") -> str:
    """Gives a command that works as it is typed into a shell, whatever the name holds."""
    words = [options, "--", shlex.quote(name)] if name.startswith("-") else [shlex.quote(name), options]
    return " ".join(filter(None, ["tablesync", verb, *words]))


def matches_wildcards(pattern: str, name: str) -> bool:
    """Only * and ? are special, since tables and sheets may have brackets in their names. Letter case is ignored."""
    return fnmatch.fnmatchcase(name.casefold(), pattern.casefold().replace("[", "[[]"))
