"""Selects the entries that a command acts on, by name, glob, tag or --all."""

from collections.abc import Iterator, Sequence

from pipelines.common.names import find, is_glob, listing, matching
from pipelines.config.config import Config
from pipelines.errors import UsageError
from workers.cli.output import say


def select(
    config: Config, names: Sequence[str] | None, tags: Sequence[str] | None, everything: bool, command: str | None
) -> list[str]:
    """Accepts only the entries that `command` runs. None is a command that starts no run, and takes every kind."""
    if bool(names or tags) == everything:
        raise UsageError("Name one or more tables, or pass --all. A glob or --tag also selects tables, without --all.")
    candidates = [name for name, entry in config.entries.items() if command in (None, entry.command)]
    named: list[str] = []
    matched = list(candidates) if everything else []
    for name in names or ():
        # A name may hold these characters itself, and then means only that entry.
        if is_glob(name) and not find(name, config.entries):
            matched += _by_glob(name, candidates, command)
        else:
            named.append(config.entry_for(name, command) if command else config.entry(name))
    for tag in tags or ():
        matched += _by_tag(config, tag, candidates, command)
    chosen = dict.fromkeys([*named, *_with_whole_groups(config, matched, {*named, *matched})])
    if command is None:
        return list(chosen)
    disabled = dict.fromkeys(name for name in chosen if not config.entries[name].enabled and name not in named)
    if disabled and len(disabled) == len(chosen) and not everything:
        raise UsageError(f"Only disabled entries match: {listing(disabled)}. Name one to run it, or enable it.")
    if left_out := [name for name in disabled if config.group_of(name) not in chosen]:
        say(f"Disabled, and left out: {listing(left_out)}.")
    return [name for name in chosen if name not in disabled]


def _with_whole_groups(config: Config, matched: list[str], chosen: set[str]) -> Iterator[str]:
    """Puts a group before its members if all of them are chosen."""
    whole = {name for name, group in config.groups.items() if chosen.issuperset(group.pipelines)}
    for name in matched:
        if (group := config.group_of(name)) and group in whole:
            yield group
        yield name


def _by_glob(glob: str, candidates: list[str], command: str | None) -> list[str]:
    found = matching(glob, candidates)
    if not found:
        raise UsageError(f'{_nothing(command)} matches "{glob}". {_choices(candidates)}')
    return found


def _by_tag(config: Config, tag: str, candidates: list[str], command: str | None) -> list[str]:
    found = [name for name in candidates if config.entries[name].has_tag(tag)]
    if not found:
        known = sorted({one for name in candidates for one in config.entries[name].tags})
        raise UsageError(f'{_nothing(command)} has the tag "{tag}". {_choices(known)}')
    return found


def _nothing(command: str | None) -> str:
    return {None: "No entry", "sync": "No pipeline or group", "ingest": "No feed"}.get(command, f"No {command}")


def _choices(known: list[str]) -> str:
    return f"Choose from {listing(known)}." if known else "There are none."
