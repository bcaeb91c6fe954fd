"""How a pipeline inherits from the section `defaults`."""

from typing import Any

from pipelines.config.base import lookup
from pipelines.config.sources import source_type

_QUERY_KEYS = {"query", "queryfile"}
_CLOCK_KEYS = {"cron", "every"}


def merge_under(defaults: Any, own: Any) -> Any:
    """Objects merge key by key. Anything else, a list included, is replaced whole."""
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return own
    overridden = {key.casefold() for key in own}
    for alternatives in (_QUERY_KEYS, _CLOCK_KEYS):
        overridden |= alternatives if overridden & alternatives else set()
    inherited = {key: value for key, value in defaults.items() if key.casefold() not in overridden}
    return inherited | {key: merge_under(lookup(defaults, (key,)), value) for key, value in own.items()}


def defaults_for(defaults: dict[str, Any], own: Any) -> dict[str, Any]:
    """A source inherits nothing from a default source of another type."""
    kind = source_type(lookup(own, ("source",)))
    alike = kind in ("query", source_type(lookup(defaults, ("source",))))
    return {key: value for key, value in defaults.items() if alike or key.casefold() != "source"}
