"""The ingest of a file of rows. It is one table load, and shares its chunks and its publish with a sync."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pipelines.common import names
from pipelines.config.config import Config
from pipelines.config.lifecycle import TableFeedConfig
from pipelines.engines.catalog import Table
from pipelines.errors import BadFileError, UnknownColumnError
from pipelines.files.formats.base import position_of
from pipelines.files.formats.column_names import loose_name
from pipelines.ledger import Transaction
from pipelines.ledger.files import File
from pipelines.ledger.runs import Run
from pipelines.operations.ingest.base import Ingest
from pipelines.operations.ingest.records.operation import RecordIngest
from pipelines.operations.ingest.row_recovery import RowRecovery
from pipelines.operations.request import Step, stored_entry
from pipelines.operations.sync import planning
from pipelines.operations.sync.operation import Sync
from pipelines.operations.sync.plan import TableLoad
from pipelines.operations.sync.planner import Planner
from pipelines.operations.sync.publish import run_scripts_outside
from pipelines.operations.sync.scope import Scope, TakenFile, make_scope
from pipelines.operations.sync.sources import decoded_rows, expected_columns
from pipelines.runs.attempt import Attempt
from pipelines.runs.operation import Begin, ChunkResult, PlanResult, PublishResult
from pipelines.runs.request import Cause, RunSpec
from pipelines.sources.base import Source
from pipelines.sources.expected_columns import ExpectedColumns
from pipelines.sources.file_columns import column_differences
from pipelines.transformers import Chain


def ingest_operation(run: Run | RunSpec) -> Ingest:
    return RecordIngest(run) if "records" in run.request["entry"] else RowIngest(run)


class RowIngest(Ingest):
    feed: TableFeedConfig

    def __init__(self, run: Run | RunSpec) -> None:
        super().__init__(run)
        self.feed = stored_entry(run, TableFeedConfig)
        self._sync = Sync(run)
        self._spec = self._sync.spec
        self.in_order = not self._spec.appends

    def claims(self, config: Config, tx: Transaction) -> list[str]:
        return [*self._sync.claims(config, tx), *super().claims(config, tx)]

    def plan(self, attempt: Attempt, begin: Begin) -> PlanResult:
        if self.request.cause is Cause.REPLAY:
            return planning.plan_replay(attempt, begin, self._spec)
        return super().plan(attempt, begin)

    def prepare(self, attempt: Attempt) -> None:
        expected_columns(attempt.config, self._spec)

    def recovery(self, attempt: Attempt) -> RowRecovery:
        return RowRecovery(attempt, self._spec, partial(self._scope, attempt))

    def validate(self, attempt: Attempt, planner: Planner, file: File) -> dict[str, Any]:
        spec, scope = self._spec, self._scope(attempt, file)
        expected = expected_columns(attempt.config, spec)
        with planner.open(spec, scope) as source, _blaming_lost_columns(expected):
            columns = source.columns()
            if expected.template:
                wanted = expected.template_names
                _refuse(column_differences([column.name for column in columns], wanted, wanted), expected.template)
            load, chain = planner.table_load(spec, scope, source, columns)
            if expected.table and not expected.template and spec.destination.insert_columns is None:
                needed = [
                    one.name for one in expected.table.columns if not (one.has_default or one.identity or one.generated)
                ]
                optional = set(map(loose_name, self.feed.file.optional_columns))
                needed = [name for name in needed if loose_name(name) not in optional]
                _refuse(column_differences(load.mapping.names, needed, load.mapping.names), expected.table)
            # A load checks every value on its way, so the values are read here only if none follows.
            if Step.LOAD not in self.request.steps:
                self._check_values(source, load, chain)
                self._record_warnings(attempt, planner, source.warnings)
        return {}

    def plan_file(self, attempt: Attempt, begin: Begin, planner: Planner, file: File) -> PlanResult:
        scope = self._scope(attempt, file)
        planning.run_pre_scripts_outside(attempt, self._spec)
        plan, chunks = planning.plan_chunks(attempt, lambda: planner.plan_rows(self._spec, scope))
        self._record_warnings(attempt, planner, plan.scope.warnings)
        return planning.create_staging(attempt, begin(), planner, plan, chunks)

    def load_chunk(self, attempt: Attempt, begin: Begin) -> ChunkResult:
        return self._sync.load_chunk(attempt, begin)

    def publish(self, attempt: Attempt, begin: Begin) -> PublishResult:
        return self._sync.publish(attempt, begin)

    def after_publish(self, attempt: Attempt) -> None:
        if attempt.run.published_at:
            run_scripts_outside(attempt, self._spec, "postScripts", self._spec.post_scripts)

    def needs_process(self, run: Run, concurrency: int) -> bool:
        return self._sync.needs_process(run, concurrency)

    def _scope(self, attempt: Attempt, file: File) -> Scope:
        _, scope = make_scope(attempt.config, attempt.ledger, self._spec)
        return replace(scope, file=TakenFile(file.name, str(file.area), str(file.path)))

    def _check_values(self, source: Source, load: TableLoad, chain: Chain) -> None:
        feed = self._spec.entry
        hidden = {column.name for column in load.source_columns}
        if feed.keep_rejected == "rows":
            output = {column.name for column in chain.output}
            hidden -= chain.storable([column.source for column in load.mapping.placements if column.source in output])[
                0
            ]
        room = feed.max_rejected
        for batch in source.batches(load.source_columns, None, feed.batch_rows):
            rows = decoded_rows(source, batch, load.source_columns, hidden, chain.nulling_when_decoded)
            if len(rows.rejected) > room:
                row = sorted(rows.rejected)[room]
                raise BadFileError(f"{position_of(batch, row)}{rows.rejected[row].reason}.")
            room -= len(rows.rejected)


@contextmanager
def _blaming_lost_columns(expected: ExpectedColumns) -> Iterator[None]:
    """A column that a setting names may be a typo. The file is at fault only if the feed's files have that column."""
    try:
        yield
    except UnknownColumnError as error:
        in_table = expected.table.by_name if expected.table and not expected.transformers else ()
        if names.find(error.column, {*expected.remembered, *expected.template_names, *in_table}):
            raise BadFileError(str(error)) from None
        raise


def _refuse(difference: str, template: Table) -> None:
    if difference:
        raise BadFileError(f"Its columns differ from those of {template.name}: {difference}.")
