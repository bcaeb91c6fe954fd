"""What a run was asked to do. The ledger stores these classes, so their fields keep their names."""

from dataclasses import KW_ONLY, asdict, dataclass, replace
from enum import StrEnum
from typing import Any, Self

from pipelines.common.codec import decode
from pipelines.ledger.runs import Run


class Cause(StrEnum):
    MANUAL = "manual"
    SCHEDULE = "schedule"
    RETRY = "retry"
    REPLAY = "replay"
    BACKFILL = "backfill"
    # A load has fired its hooks.
    LOAD = "load"


@dataclass(frozen=True)
class Parent:
    """A run that must end first. It may be in another destination's ledger."""

    # The name of its pipeline.
    table: str
    connection: str
    run_id: str


@dataclass(frozen=True)
class RunRequest:
    """The part of a request that every kind of run has. `operations/request.py` adds the rest."""

    # The name of the pipeline, feed, export or archive.
    table: str
    _: KW_ONLY
    force: bool = False
    cause: Cause = Cause.MANUAL
    schedule: str | None = None
    # If another run holds the table, this one waits for it and is not skipped.
    waits: bool = False
    after: tuple[Parent, ...] = ()
    retry_of: str | None = None

    @classmethod
    def of(cls, run: "Run | RunSpec") -> Self:
        return decode(cls, run.request["request"])


@dataclass(frozen=True)
class RunSpec:
    """A request together with the config as it was at that moment, so that an edit cannot change a run under way."""

    pipeline: str
    mode: str
    # The request is under the key "request". The config names its connections, and holds no URL.
    request: dict[str, Any]
    # A group has one for each of its tables.
    members: tuple["RunSpec", ...] = ()

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.pipeline, run.mode, run.request)

    def with_request(self, request: RunRequest) -> Self:
        return replace(self, request=self.request | {"request": asdict(request)})

    def after(self, parents: list[Parent]) -> Self:
        asked = self.request["request"]
        asked = asked | {"after": [*asked["after"], *map(asdict, parents)]}
        return replace(self, request=self.request | {"request": asked})


def is_in_series(run: Run) -> bool:
    """A series, such as a backfill's periods, holds its table nearly all the time. Others go between its runs."""
    return run.cause == Cause.BACKFILL


def continues_series(run: Run) -> bool:
    """Nobody has started such a run by hand, so it obeys a pause and a blackout."""
    return is_in_series(run) and bool(run.request["request"]["follows"])


def connections_of(run: Run | RunSpec) -> tuple[str, str]:
    """Gives the names of a run's source and of the destination that holds its ledger."""
    if "connections" in run.request:
        source, destination = run.request["connections"]
        return source, destination
    pipeline = run.request["pipeline"]
    return pipeline["source"]["connection"], pipeline["destination"]["connection"]
