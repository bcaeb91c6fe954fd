"""The Python interface: build a pipeline from the config and execute it in this process."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

from pipelines.config.config import Config
from pipelines.config.loader import load_config
from pipelines.config.modes import Mode, parse_mode
from pipelines.config.parameters import parse_moment
from pipelines.destinations.diff import Differences
from pipelines.engines.registry import close_engines
from pipelines.errors import SyncError
from pipelines.ledger.runs import Run, Status
from pipelines.monitoring.reports import unrecorded_run
from pipelines.operations.request import Request, spec_for
from pipelines.operations.verify.findings import findings_of
from pipelines.runs.local import LocalRunner
from pipelines.runs.request import RunSpec
from pipelines.runs.submit import submit_run


@dataclass(frozen=True)
class StepResult:
    name: str
    rows: int
    # It is in seconds, summed over the chunks.
    elapsed: float


@dataclass(frozen=True)
class PipelineResult:
    run_id: str
    status: str
    error_message: str | None
    chunks: int
    rows_read: int
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_rejected: int
    steps: tuple[StepResult, ...]
    # This is what a verify or a repair found.
    differences: Differences | None = None
    indexes_rebuilt: int = 0
    warnings: tuple[str, ...] = ()
    # This says why the run read everything, if it was a catch-up.
    catch_up: str | None = None
    # For a group, this has the result of each member by its name.
    tables: Mapping[str, "PipelineResult"] = field(default_factory=dict, hash=False)
    # These three are as in the run's JSON.
    values_nulled: int = 0
    nulled_samples: tuple[dict[str, Any], ...] = ()
    checks: tuple[dict[str, Any], ...] = ()
    # This says why an onSuccess hook failed. The run has succeeded all the same.
    hook_error: str | None = None

    @property
    def success(self) -> bool:
        return self.status == Status.SUCCEEDED

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(
            run_id=run.id,
            status=str(run.status),
            error_message=run.error,
            chunks=run.chunks,
            rows_read=run.rows_read,
            rows_inserted=run.rows_inserted,
            rows_updated=run.rows_updated,
            rows_deleted=run.rows_deleted,
            rows_rejected=run.rows_rejected,
            steps=tuple(StepResult(*step) for step in run.steps or ()),
            differences=findings_of(run),
            indexes_rebuilt=run.indexes_rebuilt,
            warnings=tuple(run.all_warnings),
            catch_up=run.catch_up,
            tables={member.pipeline: cls.of(member) for member in run.members},
            values_nulled=run.values_nulled,
            nulled_samples=tuple(run.nulled.samples),
            checks=tuple(run.checks),
            hook_error=(run.on_success or {}).get("error"),
        )


class _Closing:
    _config: Config

    def close(self) -> None:
        """Closes the idle database connections of this config's folder. A later run opens new ones."""
        close_engines(self._config.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Pipeline(_Closing):
    _config: Config
    _spec: RunSpec

    def execute(self) -> PipelineResult:
        """Runs it and its hooks, in threads. A run that fails or is skipped is reported in the result, not raised."""
        try:
            submitted = submit_run(self._config, self._spec, local=True)
            [run] = LocalRunner(self._config, [submitted], processes=False).run()
        except SyncError as error:
            run = unrecorded_run(Request.of(self._spec), Status.FAILED, str(error))
        return PipelineResult.of(run)


class PipelineBuilder:
    def __init__(self, config: Config, table: str) -> None:
        self._config, self._request = config, Request(config.entry_for(table))

    def _with(self, **changes: Any) -> Self:
        self._request = replace(self._request, **changes)
        return self

    def with_mode(self, mode: Mode | str) -> Self:
        return self._with(mode=parse_mode(mode))

    def with_minimum_date(self, moment: date | str | None) -> Self:
        """Overrides the start of the window. A zoneless value is in the source's time zone."""
        return self._with(min_date=None if moment is None else parse_moment(moment, "The minimum date"))

    def with_maximum_date(self, moment: date | str | None) -> Self:
        return self._with(max_date=None if moment is None else parse_moment(moment, "The maximum date"))

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        return self._with(params={**self._request.params, **values})

    def with_force(self, force: bool = True) -> Self:
        """Allows a purge that dates have narrowed, and deletes that a guard would refuse."""
        return self._with(force=force)

    def build(self) -> Pipeline:
        """Opens no connection. Raises UsageError for a request that cannot work."""
        return Pipeline(self._config, spec_for(self._config, self._request))


class PipelineFactory(_Closing):
    def __init__(self, config: Config) -> None:
        self._config = config

    @classmethod
    def from_file(cls, path: str | Path | None = None) -> Self:
        """Raises ConfigError with every problem in the file."""
        return cls(load_config(path))

    def for_table(self, table: str) -> PipelineBuilder:
        return PipelineBuilder(self._config, table)
