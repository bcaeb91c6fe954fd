"""What a publish does about a foreign key without a parent: it rejects the row, or says how to get the parent."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pipelines.common.graphs import reachable
from pipelines.common.names import command, counted
from pipelines.config.config import Config
from pipelines.config.modes import CheckMode
from pipelines.destinations.mapping import TableMapping
from pipelines.destinations.purge import HasChildrenError
from pipelines.destinations.staging import Keys
from pipelines.engines.catalog import TableName
from pipelines.engines.destination import Access
from pipelines.engines.foreign_keys import MissingParentError, ParentKey
from pipelines.errors import SyncError
from pipelines.ledger import Transaction
from pipelines.ledger.rejects import RejectedRow, in_staged_form
from pipelines.operations.sync.chunk import RejectRules
from pipelines.operations.sync.nulled import row_digests
from pipelines.operations.sync.spec import LoadSpec
from pipelines.runs.attempt import Attempt

# The failed publish may itself hold the lock that a look at the catalog waits for.
_CATALOG_WAIT_SECONDS = 1


class OrphanRejects:
    """Makes rejects of the staged rows that have no parent."""

    def __init__(self, attempt: Attempt, tx: Transaction, spec: LoadSpec, mapping: TableMapping, limit: int) -> None:
        self._run, self._tx, self._mapping = attempt.run, tx, mapping
        advice = f"That is more than maxRejected ({limit:,}). Load the parents first, or raise maxRejected"
        self._rules = RejectRules(limit, advice, keys_only=spec.entry.keep_rejected == "keys")
        self.count = 0
        # These are the digests of the rejected rows, where the run has made values NULL.
        self.digests: set[str] = set()

    @property
    def room(self) -> int:
        return max(self._rules.limit - self._run.rows_rejected - self.count, 0)

    def reject(self, key: ParentKey, rows: Sequence[Mapping[str, Any]]) -> Keys:
        if len(rows) > self.room:
            raise self._rules.refusal(self._rejected(key, rows[-1]))
        rejected = [self._rejected(key, row) for row in rows]
        self._tx.ledger.rejects.add(self._run.pipeline, self._run.id, rejected)
        self.count += len(rejected)
        if self._run.nulled.count:
            self.digests.update(row_digests(self._mapping, rows))
        return {row.digest: row.row_key for row in rejected if row.row_key}

    def _rejected(self, key: ParentKey, row: Mapping[str, Any]) -> RejectedRow:
        mapping, keys_only = self._mapping, self._rules.keys_only
        reason = key.describe_orphan([row[name] for name in key.child_columns])
        if keys_only and not set(key.child_columns) <= set(mapping.key):
            reason = f"{key.parent} has no row for the foreign key {key}"
        row_key = {name: row[name] for name in mapping.key} or None
        stored = in_staged_form(row, mapping.columns)
        return RejectedRow.of(stored, key.child_columns[0], reason, row_key, keys_only=keys_only)


def describe_held(key: ParentKey, rows: int, parent: LoadSpec, child: LoadSpec | None) -> str:
    """`child` is None if that member takes no part in the run."""
    name = parent.request.group or parent.request.table
    if child is None or child.request.mode is CheckMode.VERIFY:
        cause = f"rows that only a load can delete. Run `{command('sync', name)}` first"
    elif child.is_check and child.flag_column:
        cause = f"rows that stay, if only flagged as deleted. Give {parent.request.table} a flagColumn too"
    elif child.request.mode is CheckMode.DELETES:
        cause = f"rows that the source still has. Run `{command('sync', name)}` first"
    elif not (child.is_check or child.mode.pre_purge):
        cause = f"rows that this run does not delete. `{command('sync', name, '--mode deletes')}` deletes both"
    else:
        cause = "rejected rows, whose last good version stays"
    return (
        f"Not deleted from {key.parent}: {counted(rows, 'row')} that left the source, "
        f"because {key.child} refers to them from {cause}."
    )


def with_remedy(error: MissingParentError | HasChildrenError, attempt: Attempt, spec: LoadSpec) -> str:
    """Adds onOrphan to the message, and the group that would publish the two tables together."""
    parts = [str(error)]
    if isinstance(error, MissingParentError) and spec.destination.on_orphan == "fail":
        parts.append('Load the parent first, or set destination.onOrphan to "reject" and maxRejected to keep it aside.')
    other = error.parent if isinstance(error, MissingParentError) else error.child
    config, own = attempt.config, attempt.run.pipeline
    if own in config.pipelines and error.parent != error.child:
        fillers = config.writers_of(spec.entry.destination_connection, other)
        if filler := next((name for name in fillers if name != own and _can_share_group(config, own, name)), None):
            parts.append(_group_advice(attempt, spec, filler, error.parent))
    return " ".join(filter(None, parts))


def _can_share_group(config: Config, one: str, other: str) -> bool:
    first, second = config.pipelines[one], config.pipelines.get(other)
    return (
        second is not None
        and first.source_connection == second.source_connection
        and first.destination_connection == second.destination_connection
    )


def _group_advice(attempt: Attempt, spec: LoadSpec, other: str, parent: str) -> str:
    config, own = attempt.config, attempt.run.pipeline
    ours, theirs = config.group_of(own), config.group_of(other)
    if ours and ours == theirs:
        return "" if spec.request.group else f"To publish the tables together, run `{command('sync', ours)}`."
    if ours and theirs:
        return f'To publish the tables together, make one group of "{ours}" and "{theirs}".'
    if ours or theirs:
        return f'To publish the tables together, add "{other if ours else own}" to the group "{ours or theirs}".'
    members = [own, other]
    with suppress(SyncError):
        members = _tied_pipelines(attempt, members)
    name = f"{parent.lower()}_group"
    group = json.dumps({name: {"pipelines": members}}, ensure_ascii=False)
    sync = f"`{command('sync', name)}`"
    return f'To publish the tables together, add "groups": {group} to the config, and run {sync}.'


def _tied_pipelines(attempt: Attempt, pair: list[str]) -> list[str]:
    """Adds the pipelines that foreign keys tie to these two, so that one edit of the config is enough."""
    config = attempt.config
    written = {
        name: TableName.parse(config.pipelines[name].destination.table)
        for name in dict.fromkeys([*pair, *config.pipelines])
        if _can_share_group(config, pair[0], name) and not config.group_of(name)
    }
    # The publish's own transaction may be unusable after its error.
    with attempt.transaction(Access.READ) as tx:
        tx.destination.limit_lock_waits(_CATALOG_WAIT_SECONDS)
        resolved = tx.destination.resolve_all(list(written.values()))
        fillers = {resolved[table]: name for name, table in reversed(written.items())}
        keys = tx.destination.foreign_keys.of(list(fillers))
    neighbours = defaultdict(list)
    for key in keys:
        if key.parent in fillers:
            neighbours[fillers[key.child]].append(fillers[key.parent])
            neighbours[fillers[key.parent]].append(fillers[key.child])
    tied = reachable(neighbours, pair)
    return [name for name in config.pipelines if name in tied]
