"""A run's plan: a list of table loads. The ledger stores it, so every job of the run works from the same one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.common.codec import decode
from pipelines.common.names import counted
from pipelines.config.transformers import AnyTransformerConfig, TransformerConfig
from pipelines.destinations.mapping import TableMapping
from pipelines.destinations.strategy import PublishStrategy
from pipelines.ledger.jobs import Job, JobStatus
from pipelines.ledger.runs import Run
from pipelines.operations.sync.known_schema import KnownSchema
from pipelines.operations.sync.old_plans import upgraded
from pipelines.operations.sync.scope import Scope
from pipelines.values.types import Column

# With fewer rows in a chunk, a few ordinary deletes could empty it.
_MIN_ROWS_TO_JUDGE_A_CHUNK = 20


@dataclass(frozen=True)
class FromSource:
    """The load reads the source that the config names. Only a database has a query."""

    query: str
    values: dict[str, Any]


@dataclass(frozen=True)
class FromRejects:
    """The load replays rejected rows from the ledger."""

    reject_ids: tuple[str, ...]


@dataclass(frozen=True)
class FromRecords:
    """The load reads the records of one type from a feed's file."""

    record_type: str


@dataclass(frozen=True)
class TableLoad:
    """Rows on their way from a source, through transformers and a staging table, to a destination table."""

    source: FromSource | FromRejects | FromRecords
    source_columns: tuple[Column, ...]
    # They are written as in the config.
    transformers: list[dict[str, Any]]
    mapping: TableMapping
    strategy: PublishStrategy
    strategy_reason: str = ""
    # It ends the name of the load's staging table. The main load of a run has none.
    name: str = ""
    # A check stages keys alone where it only needs to know which rows the source has.
    keys_only: bool = False
    first_chunk: int = 1
    last_chunk: int = 1
    # A refresh empties these columns of the table or numbers them anew, because the pipeline does not load them.
    reset_columns: tuple[str, ...] = ()
    # The publish stores it. It is None where the columns were not compared.
    schema: KnownSchema | None = None
    # These say how the source's columns have changed, and what follows for the table.
    schema_warnings: tuple[str, ...] = ()
    # The chunks pass the source's bytes on without parsing them.
    relays: bool = False
    # This clause says why they do not, where the two engines could.
    relay_obstacle: str | None = None
    # The plan job has read the one chunk and found no row, so the load has no staging table.
    is_empty: bool = False
    # Each hash step's key has this check value, so a job that has another key finds out.
    key_checks: tuple[str, ...] = ()

    @property
    def transformer_configs(self) -> list[AnyTransformerConfig]:
        return decode(list[TransformerConfig], self.transformers)

    @property
    def relayed_columns(self) -> list[str]:
        """Names the source's column for each staged one."""
        return [placement.verbatim for placement in self.mapping.placements if placement.verbatim]

    @property
    def gap(self) -> str | None:
        """Says why a change of the source's columns calls for a catch-up, if one does."""
        return self.schema.gap_in(self.mapping.table) if self.schema else None

    @property
    def replayed(self) -> tuple[str, ...]:
        return self.source.reject_ids if isinstance(self.source, FromRejects) else ()


def serialized(transformers: Sequence[AnyTransformerConfig]) -> list[dict[str, Any]]:
    return [one.model_dump(by_alias=True, exclude_unset=True) for one in transformers]


@dataclass(frozen=True)
class PlannedRows:
    """Describes one query's key ranges as the plan saw them. Each range began with a row."""

    first_chunk: int
    chunks: int
    # There were at least this many rows from the start of one range to the start of the next.
    spacing: int
    # The config asked for chunks of this size.
    chunk_rows: int

    def at_least(self, chunks: int) -> int:
        """Gives the fewest rows that the last `chunks` ranges held."""
        return (chunks - 1) * self.spacing + 1


@dataclass(frozen=True)
class Plan:
    scope: Scope
    loads: tuple[TableLoad, ...]
    planned_rows: tuple[PlannedRows, ...] = ()
    # This says why a check cannot be sure that a row which the source did not send was deleted there.
    extras_in_doubt: str | None = None
    # A file of records has this many lines, and the run applies these record types.
    lines: int = 0
    wanted: tuple[str, ...] = ()

    @classmethod
    def of(cls, run: Run) -> "Plan":
        assert run.plan is not None
        return decode(cls, run.plan if "loads" in run.plan else upgraded(run))

    @property
    def main(self) -> TableLoad:
        return self.loads[0]

    @property
    def relays(self) -> bool:
        return all(load.relays for load in self.loads)

    def load_of(self, chunk: int) -> TableLoad:
        return next(load for load in self.loads if load.first_chunk <= chunk <= load.last_chunk)


def queries_of(runs: Sequence[Run]) -> list[str]:
    return [load.source.query for run in runs for load in Plan.of(run).loads if isinstance(load.source, FromSource)]


def find_shortfall(planned: Sequence[PlannedRows], jobs: Sequence[Job]) -> str | None:
    """Describes a chunk that read far fewer rows than planned, as when a source is emptied and refilled meanwhile."""
    for one in planned:
        chunks = jobs[one.first_chunk - 1 :][: one.chunks]
        counts = [job.rows_read if job.status == JobStatus.DONE else one.spacing for job in chunks]
        total = sum(counts)
        if one.chunk_rows < _MIN_ROWS_TO_JUDGE_A_CHUNK and total * 2 >= one.at_least(one.chunks):
            continue
        rest = total
        for at, rows in enumerate(counts):
            # Equal keys stay in one chunk, so a small chunk alone proves nothing: its rows may be in the next one.
            is_short = rows * 2 < one.spacing and rest < one.at_least(one.chunks - at)
            is_empty_after_first = at > 0 and rows == 0
            if is_short or is_empty_after_first:
                return (
                    f"Chunk {chunks[at].number} read {counted(rows, 'row')}, far fewer than the source had there when "
                    f"the run was planned ({counted(total, 'row')} were read in all). The source was probably being "
                    "emptied or refilled. Sync again once it is at rest, or pass --force if the rows are meant to go."
                )
            rest -= rows
    return None
