"""Decides which channels get the alerts of an entry, by its tags and its owner."""

from collections.abc import Iterator

from pipelines.common import names
from pipelines.config.alerts import RouteConfig
from pipelines.config.config import Config
from pipelines.config.models import Entry
from pipelines.config.variables import unset_variables


def channels_of(config: Config, name: str) -> set[str]:
    """A group's alert stands for those of its members, so it goes wherever theirs would."""
    routed = {
        channel
        for index, route in enumerate(config.alerts.routes)
        if _takes(route, config.entries[name])
        for channel in config.alerts.route_channels(index)
    }
    if members := config.members_of(name):
        return routed.union(*(channels_of(config, member) for member in members))
    return routed or set(config.alerts.default_channels)


def _takes(route: RouteConfig, entry: Entry) -> bool:
    owners = [owner.casefold() for owner in route.owners]
    return any(map(entry.has_tag, route.tags)) or (entry.owner or "").casefold() in owners


def route_warnings(config: Config) -> Iterator[str]:
    tags = sorted({tag for entry in config.entries.values() for tag in entry.tags})
    owners = sorted({entry.owner for entry in config.entries.values() if entry.owner})
    for index, route in enumerate(config.alerts.routes):
        for noun, given, known in (("tag", route.tags, tags), ("owner", route.owners, owners)):
            folded = {one.casefold() for one in known}
            for one in given:
                if one.casefold() not in folded:
                    yield f'alerts.routes.{index}.{noun}s: nothing has the {noun} "{one}". {names.suggest(one, known)}'
    if config.alerts.routes and (unheard := [name for name in config.entries if not channels_of(config, name)]):
        yield f"alerts: nobody gets the alerts of {names.listing(unheard)}. Add a route, or alerts.webhook"


def unset_alert_variables(config: Config) -> Iterator[str]:
    """No run needs these, so nothing else would show that they are missing until an alert is lost."""
    for name in unset_variables(config.alerts.model_dump_json()):
        yield f"alerts: {name} is not in the environment. Set it wherever alerts are sent, as on the workers"
