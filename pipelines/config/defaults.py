"""Decides what each entry inherits from `defaults`, before it is validated."""

from typing import Any

from pipelines.config.base import lookup
from pipelines.config.sources import source_type

_ENTRY_KEYS = {"tags", "owner", "enabled"}
_GROUP_KEYS = {"schedule", "health", *_ENTRY_KEYS}
_QUERY_KEYS = {"query", "queryfile"}
_TABLE_KEYS = {"table", "columns", "where"}
_TIMING_KEYS = {"cron", "every"}


def merge_under(defaults: Any, own: Any) -> Any:
    """Merges defaults under a pipeline's own values, key by key. Anything else, a list included, is replaced whole."""
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return own
    overridden = {key.casefold() for key in own}
    for alternatives in (_QUERY_KEYS, _TIMING_KEYS):
        if overridden & alternatives:
            overridden |= alternatives
    if _gives(own, _QUERY_KEYS):
        overridden |= _TABLE_KEYS
    elif _gives(own, {"table", "where"}):
        overridden |= _QUERY_KEYS
    inherited = {key: value for key, value in defaults.items() if key.casefold() not in overridden}
    return inherited | {key: merge_under(_default_for(key, defaults, value), value) for key, value in own.items()}


def _default_for(key: str, defaults: dict[str, Any], own: Any) -> Any:
    """Each way to find changes has its own keys, so it inherits none from another."""
    default = lookup(defaults, (key,))
    if key.casefold() != "changes":
        return default
    types = {str(kind).casefold() for changes in (default, own) if (kind := lookup(changes, ("type",)))}
    return default if len(types) < 2 else None


def _gives(data: Any, keys: set[str]) -> bool:
    return any(lookup(data, (key,)) is not None for key in keys)


def pipeline_defaults(defaults: dict[str, Any], own: Any) -> dict[str, Any]:
    """A source inherits nothing from a default source of another type."""
    source = lookup(own, ("source",))
    kind = source_type(source)
    leaves_type_open = kind == "query" and not _gives(source, {"table"})
    alike = leaves_type_open or kind == source_type(lookup(defaults, ("source",)))
    return {key: value for key, value in defaults.items() if alike or key.casefold() != "source"}


def group_defaults(defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in defaults.items() if key.casefold() in _GROUP_KEYS}


def entry_defaults(defaults: dict[str, Any]) -> dict[str, Any]:
    """Gives what a feed, an export or an archive inherits."""
    return {key: value for key, value in defaults.items() if key.casefold() in _ENTRY_KEYS}


def member_defaults(defaults: dict[str, Any], group: dict[str, Any]) -> dict[str, Any]:
    """The default schedule is the group's to run, and the default tags reach a member through its group.

    The group's health settings, owner and `enabled` hold for its members.
    """
    kept = {key: value for key, value in defaults.items() if key.casefold() not in ("schedule", "tags")}
    shared = {key: value for key, value in group.items() if key.casefold() in ("owner", "enabled")}
    if isinstance(health := lookup(group, ("health",)), dict):
        shared["health"] = health
    return dict(merge_under(kept, shared))
