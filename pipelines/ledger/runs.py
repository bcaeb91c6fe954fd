"""Stores runs, and their claims on tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import sqlalchemy as sa

from pipelines.config.modes import EVERY_MODE, FileMode, SyncMode
from pipelines.engines.catalog import TableName
from pipelines.ledger.nulled_values import NulledValues
from pipelines.ledger.repository import Repository, RowUpdate, SharedRows, given, pages
from pipelines.ledger.schema import claims, jobs, rejects, runs

# Each owner takes three parameters, and SQLite nests conditions only so deep.
_OWNERS_PER_STATEMENT = 200
# A group has no table of its own. Its destination is this, followed by the first of its members' tables by name.
_GROUP_OF = "the group of "
# This is the mode of a run that calls the onSuccess hooks of a load. It has the load's pipeline and destination.
HOOK = "hook"
# A run's request and its plan are most of its size, and reports need neither.
_BRIEF_COLUMNS = [column for column in runs.c if column.name not in ("request", "plan")]


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


class Stage(StrEnum):
    """Says how far a run is, or how far it came."""

    WAITING = "waiting"
    PLANNING = "planning"
    LOADING = "loading"
    PUBLISHING = "publishing"
    PUBLISHED = "published"


def group_destination(tables: Iterable[str]) -> str:
    """Tells apart the groups of two configs that share a ledger and use one name for different tables."""
    return _GROUP_OF + min(tables)


class Owner(NamedTuple):
    """A pipeline on its destination table. Two configs may share a ledger, and use one name for different tables."""

    pipeline: str
    # It is None for a feed, an export or an archive, whose name alone says which it is.
    destination: str | None = None
    config_id: str | None = None

    def has(self, run: "Run") -> bool:
        return run.pipeline == self.pipeline and self.destination in (None, run.destination)

    def has_had(self, run: "Run") -> bool:
        """This is also true of a run into the table that this config named earlier."""
        return self.has(run) or (run.pipeline == self.pipeline and run.config_id in (None, self.config_id))


@dataclass(frozen=True)
class Run:
    id: str
    pipeline: str
    destination: str
    mode: str
    cause: str
    started_at: datetime
    request: dict[str, Any]
    status: str = Status.RUNNING
    stage: str = Stage.WAITING
    schedule: str | None = None
    is_local: bool = False
    plan: dict[str, Any] | None = None
    staging_schema: str | None = None
    staging_table: str | None = None
    published_at: datetime | None = None
    ended_at: datetime | None = None
    chunks: int = 0
    chunks_done: int = 0
    rows_read: int = 0
    rows_staged: int = 0
    rows_rejected: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    # Each is [name, rows, seconds].
    steps: list[list[Any]] | None = None
    error: str | None = None
    # This is what a verify or a repair found.
    findings: dict[str, Any] | None = None
    # The run met these problems and tried to recover from them. Each is [when, what].
    recoveries: list[Any] | None = None
    # An ingest has taken this file, and `next_run` takes the next one.
    file_id: str | None = None
    next_run: str | None = None
    # This holds the `files` that it wrote or took and their `count`, `notes`, its `events` by type, its `retries`,
    # its `warnings`, why it was a `catchUp`, and its `indexesRebuilt`.
    outcome: dict[str, Any] | None = None
    # This identifies the config file that asked for the run. It is None in a ledger of format 3 or earlier.
    config_id: str | None = None
    # For a member of a group, this is the group's run, whose jobs do the member's work.
    parent_id: str | None = None
    # A run that follows from another has that one's. It is None in a ledger of format 5 or earlier.
    started_by: str | None = None
    cancelled_by: str | None = None
    # These are the briefs of a group's members, where `Runs.with_members` has read them. They are not in its row.
    members: tuple["Run", ...] = ()

    @property
    def is_group(self) -> bool:
        return self.destination.startswith(_GROUP_OF) and not self.is_hook

    @property
    def is_hook(self) -> bool:
        return self.mode == HOOK

    @property
    def hook_run_id(self) -> str | None:
        return self.on_success["runId"] if self.on_success else None

    @property
    def on_success(self) -> dict[str, Any] | None:
        """For a load that has fired hooks, this has the `runId`, the `status` and the `error` of their run."""
        return (self.outcome or {}).get("onSuccess")

    @property
    def table_runs(self) -> tuple["Run", ...]:
        """Gives a run for each table: those of a group's members, or else this one."""
        return self.members or (self,)

    @property
    def owner(self) -> "Owner":
        is_of_feed = self.is_hook and not self.destination
        has_table = self.mode not in list(FileMode) and not is_of_feed
        return Owner(self.pipeline, self.destination if has_table else None, self.config_id)

    def includes(self, owner: Owner) -> bool:
        """Says whether this is the run of a group that has the pipeline as a member."""
        return owner.pipeline in self.request.get("members", ()) and owner.destination in self.request["claims"]

    @property
    def warnings(self) -> list[str]:
        of_schema = [*(change["message"] for change in self.schema_changes), *self.schema_notes]
        return [*of_schema, *(one for one in (self.outcome or {}).get("warnings", ()) if one not in of_schema)]

    @property
    def schema_changes(self) -> list[dict[str, Any]]:
        """Says how the source's columns differ from those of the last publish."""
        return list((self.outcome or {}).get("schemaChanges", ()))

    @property
    def schema_notes(self) -> list[str]:
        return list((self.outcome or {}).get("schemaNotes", ()))

    @property
    def all_warnings(self) -> list[str]:
        """Gives its own warnings, and then those of a group's members, each after the member's name."""
        return self.warnings + [f"{member.pipeline}: {text}" for member in self.members for text in member.warnings]

    @property
    def indexes_rebuilt(self) -> int:
        return sum((run.outcome or {}).get("indexesRebuilt", 0) for run in self.table_runs)

    @property
    def values_nulled(self) -> int:
        return sum(run.nulled.count for run in self.table_runs)

    @property
    def nulled(self) -> NulledValues:
        if self.members:
            return NulledValues.of_members({member.pipeline: member.nulled for member in self.members})
        return NulledValues.of(self.outcome)

    @property
    def checks(self) -> list[dict[str, Any]]:
        """Gives the result of each of its `checks`, if it came as far as those."""
        return list((self.outcome or {}).get("checks", ()))

    @property
    def catch_up(self) -> str | None:
        """Says why the run read everything, if it was a catch-up."""
        return (self.outcome or {}).get("catchUp")

    @property
    def claims(self) -> list[str]:
        """Every run takes its claims in the same order, so that two never wait for each other."""
        # Hooks leave the table free for its next load.
        own = [] if self.is_hook else [self.destination]
        return sorted({*own, *self.request.get("claims", ())})

    @property
    def is_running(self) -> bool:
        return self.status == Status.RUNNING

    @property
    def end(self) -> datetime:
        """Gives the present moment if the run has not ended."""
        return self.ended_at or datetime.now(UTC)

    @property
    def seconds(self) -> float:
        return (self.end - self.started_at).total_seconds()

    @property
    def staging(self) -> TableName | None:
        return TableName(self.staging_schema, self.staging_table) if self.staging_table else None

    def staging_of(self, load: str) -> TableName:
        assert self.staging is not None
        return staging_for(self.staging, load)

    @property
    def stagings(self) -> list[TableName]:
        """A plan of ledger format 3 lists its further loads as "key_reads" or "parts"."""
        loads = [load["name"] for key in ("loads", "key_reads", "parts") for load in (self.plan or {}).get(key, ())]
        return [self.staging_of(name) for name in dict.fromkeys(["", *loads])] if self.staging else []


def staging_for(staging: TableName, load: str) -> TableName:
    """Gives the staging table of one of a run's loads."""
    return TableName(staging.schema, f"{staging.name}_{load}") if load else staging


_NEWEST_FIRST = sa.select(runs).order_by(runs.c.started_at.desc())
_ONE = sa.select(runs).where(given(runs.c.id))
_RUNNING = _NEWEST_FIRST.where(runs.c.status == Status.RUNNING, runs.c.parent_id.is_(None))
_RUNNING_OF = _RUNNING.where(given(runs.c.pipeline))
_RUNNING_HOOKS = _RUNNING.where(runs.c.mode == HOOK)
_ENDED_WITH_STAGING = _NEWEST_FIRST.where(runs.c.staging_table > "", runs.c.status != Status.RUNNING)
_HOLDER = sa.select(runs).where(
    runs.c.id == sa.select(claims.c.run_id).where(given(claims.c.destination)).scalar_subquery()
)
_UPDATE = RowUpdate(runs, [given(runs.c.id)])
_UPDATE_RUNNING = RowUpdate(runs, [given(runs.c.id)], [runs.c.status == Status.RUNNING])
_RELEASE = sa.delete(claims).where(given(claims.c.run_id))


_SHARED_BRIEFS = SharedRows(_BRIEF_COLUMNS, lambda row: Run(request={}, **row))


class Runs(Repository):
    def _fetch(self, query: sa.Executable, **values: Any) -> list[Run]:
        return [Run(**row) for row in self._session.fetch(query, values)]

    def _where(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Run]:
        query = _NEWEST_FIRST.where(*conditions).limit(limit)
        return [Run(**row) for row in self._sql.execute(query).mappings()]

    def add(self, run: Run) -> bool:
        return self._insert_if_absent(runs, **{column.name: getattr(run, column.name) for column in runs.c})

    def get(self, run_id: str) -> Run | None:
        return next(iter(self.with_members(self._fetch(_ONE, of_id=run_id), only_ended=True)), None)

    def these(self, ids: Collection[str]) -> list[Run]:
        """Gives the runs with these ids, newest first. A group that has ended comes with its members."""
        found = [run for page in pages(ids) for run in self._where(runs.c.id.in_(page))]
        return self.with_members(sorted(found, key=lambda run: run.started_at, reverse=True), only_ended=True)

    def that_have_run(self, pipelines: Collection[str]) -> set[str]:
        """Gives those of the pipelines that have a run which has ended."""
        ended = sa.select(runs.c.pipeline).where(runs.c.status != Status.RUNNING).distinct()
        queries = [ended.where(runs.c.pipeline.in_(page)) for page in pages(pipelines)]
        return {name for query in queries for name in self._sql.execute(query).scalars()}

    def briefs(self, ids: Collection[str]) -> list[Run]:
        """Does as `these` does, but leaves out the requests and the plans."""
        return self.with_members(self._briefs(runs.c.id, ids), only_ended=True)

    def for_status(self, ids: Collection[str]) -> list[Run]:
        """Does as `briefs` does, for a caller that asks often and alters none of the runs."""
        return self.with_members(_SHARED_BRIEFS.read(self._sql, runs.c.id, ids), only_ended=True)

    def _briefs(self, column: sa.Column[Any], values: Collection[str]) -> list[Run]:
        queries = [sa.select(*_BRIEF_COLUMNS).where(column.in_(page)) for page in pages(values)]
        return [Run(request={}, **row) for query in queries for row in self._sql.execute(query).mappings()]

    def with_members(self, found: Sequence[Run], *, only_ended: bool = False) -> list[Run]:
        """Gives each group's run its members, sorted by name. Other runs cost no query."""
        groups = [run.id for run in found if run.is_group and not (only_ended and run.is_running)]
        members = defaultdict(list)
        for member in sorted(self._briefs(runs.c.parent_id, groups), key=lambda run: run.pipeline):
            members[member.parent_id].append(member)
        return [replace(run, members=tuple(members[run.id])) if run.id in members else run for run in found]

    def members(self, run: Run) -> list[Run]:
        """Gives the whole runs of a group's members, in the order in which they were requested."""
        if not run.is_group:
            return []
        found = {member.pipeline: member for member in self._where(runs.c.parent_id == run.id)}
        return [found[name] for name in run.request["members"]]

    def running(self, owner: Owner | None = None) -> list[Run]:
        """Gives the running runs, oldest first. A group's run stands for its members, which have no jobs to send.

        With an owner, it leaves out the runs of hooks, which hold up no other.
        """
        found = self._fetch(_RUNNING_OF, of_pipeline=owner.pipeline) if owner else self._fetch(_RUNNING)
        return [run for run in reversed(found) if owner is None or (owner.has(run) and not run.is_hook)]

    def running_hooks(self) -> list[Run]:
        """Gives the oldest first."""
        return self._fetch(_RUNNING_HOOKS)[::-1]

    def recent(self, owners: Collection[Owner], limit: int, *, only_alone: bool = False) -> list[Run]:
        """Gives the newest runs first, including those into tables that the pipelines filled earlier."""
        found, listed = [], list(owners)
        alone = [runs.c.parent_id.is_(None)] if only_alone else []
        for start in range(0, len(listed), _OWNERS_PER_STATEMENT):
            page = listed[start : start + _OWNERS_PER_STATEMENT]
            found += self._where(sa.or_(*(sa.and_(*ever_of(*owner)) for owner in page)), *alone, limit=limit)
        return sorted(found, key=lambda run: run.started_at, reverse=True)[:limit]

    def latest(self, owner: Owner, *statuses: Status) -> Run | None:
        """Gives the latest run that loads, since a verify says nothing of how fresh a table is."""
        return next(iter(self.latest_of_each(owner, [*SyncMode, *FileMode], statuses)), None)

    def latest_of_every_kind(self, owner: Owner) -> list[Run]:
        return self.latest_of_each(owner, EVERY_MODE, list(Status))

    def latest_of_each(self, owner: Owner, modes: Iterable[str], statuses: Sequence[Status]) -> list[Run]:
        """Gives the newest first. One indexed look-up per mode and status stays quick however long the history is."""
        newest = _newest_of(tuple(product(modes, statuses)), by_destination=owner.destination is not None)
        found = self._fetch(newest, pipeline=owner.pipeline, destination=owner.destination)
        return sorted(found, key=lambda run: run.started_at, reverse=True)

    def ended_with_staging(self) -> list[Run]:
        return self._fetch(_ENDED_WITH_STAGING)

    def published_since(self, destination: str, moment: datetime) -> bool:
        return bool(self._where(runs.c.destination == destination, runs.c.published_at > moment, limit=1))

    def start_of_nth_newest(self, owner: Owner, number: int) -> datetime | None:
        """Runs of hooks do not count."""
        found = self._session.fetch(_nth_newest(number, by_destination=owner.destination is not None), owner._asdict())
        return found[0]["started_at"] if found else None

    def prunable(self, owner: Owner, started_before: datetime, ended_before: datetime, limit: int) -> dict[str, bool]:
        """Gives the oldest runs that no staging table or rejected row belongs to, and whether each has findings."""
        limits = {"started_before": started_before, "ended_before": ended_before}
        query = _prunable(limit, by_destination=owner.destination is not None)
        return {row["id"]: bool(row["findings"]) for row in self._session.fetch(query, owner._asdict() | limits)}

    def remove(self, ids: Collection[str]) -> None:
        for page in pages(ids):
            self._sql.execute(sa.delete(runs).where(runs.c.id.in_(page)))
            self._sql.execute(sa.delete(jobs).where(jobs.c.run_id.in_(page)))

    def update(self, run_id: str, **values: Any) -> Run:
        assert not {"stage", "status"} & values.keys(), "Only runs/state.py may change a run's stage or status."
        row = self._update_row(_UPDATE, of_id=run_id, **values)
        assert row is not None
        return Run(**row)

    def amend_outcome(self, run_id: str, **parts: Any) -> None:
        [run] = self._fetch(_ONE, of_id=run_id)
        self.update(run_id, outcome={**(run.outcome or {}), **parts})

    def lock(self, run_id: str) -> Run | None:
        """Locks the run, or gives None if it has ended. Others who lock it wait for this transaction."""
        row = self._update_row(_UPDATE_RUNNING, of_id=run_id, status=Status.RUNNING)
        return None if row is None else Run(**row)

    def lock_ended(self, run_id: str) -> Run:
        """Locks an ended run, for whoever would take over or drop its staging table."""
        return self.update(run_id, id=run_id)

    def holder(self, *claimed: str) -> Run | None:
        """Gives a run that holds one of these."""
        if len(claimed) == 1:
            return next(iter(self._fetch(_HOLDER, of_destination=claimed[0])), None)
        for page in pages(claimed):
            held = sa.select(claims.c.run_id).where(claims.c.destination.in_(page))
            if found := self._where(runs.c.id.in_(held), limit=1):
                return found[0]
        return None

    def claim(self, run: Run) -> bool:
        """Takes all of the run's claims, or none."""
        taken = all(self._insert_if_absent(claims, destination=name, run_id=run.id) for name in run.claims)
        if not taken:
            self.release(run.id)
        return taken

    def rival(self, run: Run) -> Run | None:
        """Gives a run that holds something which this one claims."""
        return self.holder(*run.claims)

    def release(self, run_id: str) -> None:
        self._session.change(_RELEASE, {"of_run_id": run_id})


@cache
def _newest_of(kinds: tuple[tuple[str, Status], ...], *, by_destination: bool) -> sa.Executable:
    past = runs.alias("past")
    newest = sa.select(past.c.id).where(past.c.pipeline == sa.bindparam("pipeline"))
    if by_destination:
        newest = newest.where(past.c.destination == sa.bindparam("destination"))
    newest = newest.order_by(past.c.started_at.desc()).limit(1)
    ids = [newest.where(past.c.mode == mode, past.c.status == status).scalar_subquery() for mode, status in kinds]
    return sa.select(runs).where(runs.c.id.in_(ids))


@cache
def _nth_newest(number: int, *, by_destination: bool) -> sa.Executable:
    counted = sa.select(runs.c.started_at).where(*_ever_of_given(by_destination), runs.c.mode != HOOK)
    return counted.order_by(runs.c.started_at.desc()).offset(number - 1).limit(1)


@cache
def _prunable(limit: int, *, by_destination: bool) -> sa.Executable:
    old = (runs.c.started_at < sa.bindparam("started_before"), runs.c.ended_at < sa.bindparam("ended_before"))
    unused = (runs.c.staging_table.is_(None), ~sa.exists().where(rejects.c.run_id == runs.c.id))
    query = sa.select(runs.c.id, runs.c.findings).where(*_ever_of_given(by_destination), *old, *unused)
    return query.order_by(runs.c.started_at).limit(limit)


def _ever_of_given(by_destination: bool) -> list[sa.ColumnElement[bool]]:
    """Its parameters are the fields of an Owner."""
    pipeline, destination, config_id = (sa.bindparam(name, type_=sa.String) for name in Owner._fields)
    return ever_of(pipeline, destination if by_destination else None, config_id)


def ever_of(pipeline: object, destination: object, config_id: object) -> list[sa.ColumnElement[bool]]:
    """Gives `Owner.has_had` as SQL conditions."""
    named = runs.c.pipeline == pipeline
    if destination is None:
        return [named]
    same_config = sa.or_(runs.c.config_id.is_(None), runs.c.config_id == config_id)
    return [named, sa.or_(runs.c.destination == destination, same_config)]
