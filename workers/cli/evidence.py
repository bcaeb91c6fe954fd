"""The commands that list rows: `differences` and `rejects`."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from pipelines.common.redaction import redact
from pipelines.common.spreadsheet import Line, csv_blocks
from pipelines.config.loader import load_config
from pipelines.destinations.keys import describe_key
from pipelines.errors import UsageError
from pipelines.ledger.differences import DifferenceFilter, DifferingRow, Values
from pipelines.monitoring import reports
from pipelines.monitoring.differences import KINDS, NOT_RECORDED, DifferenceList, comparison_of, subtle_difference
from pipelines.monitoring.rejects import RejectList
from pipelines.operations.retry import replay_of
from workers.cli import common
from workers.cli.dispatch import DispatchOptions, dispatch
from workers.cli.output import say, show, show_json

CsvOption = Annotated[bool, typer.Option("--csv", help="Print the whole list as CSV for a spreadsheet.")]
SearchOption = Annotated[str, typer.Option(metavar="TEXT", help="Only the rows that have this in a key or a value.")]
ColumnOption = Annotated[str, typer.Option(metavar="NAME", help="Only the rows that are wrong in this column.")]


def differences(
    pipeline: common.PipelineArgument,
    run: Annotated[str | None, typer.Option(metavar="ID", help="A verify or a repair other than the last.")] = None,
    kind: Annotated[str, typer.Option("--kind", metavar="KIND", help=f"Only one of: {', '.join(KINDS)}.")] = "",
    column: ColumnOption = "",
    search: SearchOption = "",
    as_json: common.JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    _refuse_with_csv(as_csv, {"--json": as_json})
    wanted = DifferenceFilter(kind and common.choice("--kind", kind, KINDS), column, search)
    config = load_config()
    listed = DifferenceList(*comparison_of(config, config.entry(pipeline), run))
    if not listed.run.findings:
        raise UsageError(f"The run {run} has come to no result. Without --run, this shows the last one that has.")
    say(f"{common.local_time(config, listed.run.started_at)}  {reports.summary(listed.run)}")
    if as_csv:
        _show_csv(listed.csv_lines(wanted))
    else:
        for table, row in listed.rows(wanted):
            if as_json:
                found = {"kind": row.kind, "key": row.key, "pending": row.pending, "columns": row.columns}
                values = {"sourceValues": row.source, "tableValues": row.table, "note": row.note}
                show_json({"table": table, "runId": listed.run.id, **found, **values})
            else:
                show(f"{f'{table}: ' if listed.run.is_group else ''}{_described(row)}")
    for note in listed.notes:
        say(note)


def _described(row: DifferingRow) -> str:
    def value(values: Values, name: str) -> str:
        return NOT_RECORDED if name not in values else "NULL" if values[name] is None else repr(values[name])

    def pairs(values: Values) -> str:
        return ", ".join(f"{name}={value(values, name)}" for name in values)

    def change(name: str) -> str:
        both = f"{name} is {value(row.source, name)} in the source and {value(row.table, name)} in the table"
        return f"{both} ({note})" if (note := subtle_difference(row, name)) else both

    what = "; ".join(map(change, row.columns)) if row.kind == "different" else pairs(row.source or row.table)
    parts = filter(None, [pairs(row.key), what, row.note])
    return f"{row.kind:<10} {': '.join(parts)}{' (pending)' if row.pending else ''}"


def rejects(
    pipeline: common.PipelineArgument,
    replay: Annotated[bool, typer.Option("--replay", help="Try them again, with today's config and table.")] = False,
    local: common.LocalOption = False,
    limit: common.LimitOption = 1000,
    column: ColumnOption = "",
    search: SearchOption = "",
    as_json: common.JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    _refuse_with_csv(as_csv, {"--json": as_json, "--replay": replay})
    if replay and (column or search):
        raise UsageError("--replay tries every rejected row again, so it takes neither --column nor --search.")
    config = load_config()
    pipeline = config.entry(pipeline)
    if replay and (rejecting := reports.pipelines_with_rejects(config, pipeline)):
        dispatch(config, [replay_of(config, pipeline, rejecting)], DispatchOptions(local, as_json=as_json))
    listed = RejectList.open(config, pipeline).matching(search, column)
    if not listed.rejects:
        say(f"{pipeline} has no rejected rows{' that match' if column or search else ''}.")
    if as_csv:
        _show_csv(listed.csv_lines())
        return
    for reject, row in listed.rows(0, limit):
        if as_json:
            run = {"table": reject.pipeline, "runId": reject.run_id, "rejectedAt": reports.iso(reject.rejected_at)}
            show_json(run | {"column": reject.column_name, "reason": reject.reason, "key": reject.row_key, "row": row})
        else:
            member = f"{reject.pipeline}: " if pipeline in config.groups else ""
            key = describe_key(reject.row_key or row)
            show(redact(f"{member}{key and f'{key}: '}{reject.reason}."))
    common.say_if_limited(min(len(listed.rejects), limit), limit)


def _refuse_with_csv(as_csv: bool, others: dict[str, bool]) -> None:
    for option, is_given in others.items():
        if as_csv and is_given:
            raise UsageError(f"--csv and {option} do not go together. Leave one out.")


def _show_csv(lines: Iterable[Line]) -> None:
    sys.stdout.buffer.writelines(csv_blocks(lines))
