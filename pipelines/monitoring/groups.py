"""Describes a group and its runs in a few lines, however many tables it has."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pipelines.common.names import counted, listing
from pipelines.config.config import Config
from pipelines.ledger.runs import Run
from pipelines.monitoring.reports import changes, sample_lines
from pipelines.operations.verify.findings import findings_of, headline

# A summary lists this many of the tables that changed with nothing else to report.
_MOST_CHANGED_TABLES = 10


def whole_group(config: Config, name: str) -> str:
    """Names what `pause`, `resume`, `cancel` and `retry` act on, as the subject of a sentence."""
    group = config.group_of(name) or name
    if group not in config.groups:
        return name
    whole = f"{group} (all {counted(len(config.members_of(group)), 'table')})"
    return whole if name == group else f"{name} is in a group, so {whole}"


def stands_out(member: Run) -> bool:
    """Says whether the member's table changed, differed, or had rows or values that could not be loaded."""
    found = findings_of(member)
    return _has_changed(member) or bool(found.total if found else member.rows_rejected or member.values_nulled)


def _has_changed(member: Run) -> bool:
    return _rows_changed(member) > 0


def _rows_changed(member: Run) -> int:
    return sum(rows or 0 for rows in (member.rows_inserted, member.rows_updated, member.rows_deleted))


def _has_only_changed(member: Run) -> bool:
    has_more = findings_of(member) or member.rows_rejected or member.values_nulled or sample_lines(member)
    return _has_changed(member) and not has_more


def table_lines(run: Run) -> Iterator[str]:
    """Gives a line for each member that stands out, with its samples. Caveats that members share are given once."""
    caveats: defaultdict[str, list[str]] = defaultdict(list)
    changed = sorted(filter(_has_only_changed, run.members), key=_rows_changed, reverse=True)
    left_out = {member.pipeline for member in changed[_MOST_CHANGED_TABLES:]}
    for member in run.members:
        if member.pipeline in left_out:
            continue
        lines = sample_lines(member)
        if stands_out(member):
            yield f"  {member.pipeline}: {result_of(member)}."
            yield from (f"    {line}" for line in lines)
            continue
        for line in lines:
            caveats[line].append(member.pipeline)
    if left_out:
        yield f"  {counted(len(left_out), 'more table')} changed."
    yield from (f"  {_named(tables)}: {caveat}" for caveat, tables in caveats.items())


def result_of(member: Run) -> str:
    found = findings_of(member)
    changed = changes(member, with_rejected=found is None)
    if found is None:
        return changed
    return f"{headline(found)}; {changed}" if _has_changed(member) else headline(found)


def differing_tables(run: Run) -> list[str]:
    return [member.pipeline for member in run.members if (found := findings_of(member)) and found.unexplained]


def merged_warnings(run: Run) -> list[str]:
    """Gives the warnings of any run. One that several members of a group have is given once, after their names."""
    alike: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for member in run.members:
        for warning in member.warnings:
            alike[_for_any_table(member, warning)][member.pipeline] = warning
    merged = run.warnings
    for general, by_member in alike.items():
        [first, *others] = by_member.values()
        merged.append(f"{_named(list(by_member))}: {general if others else first}")
    return merged


def _for_any_table(member: Run, warning: str) -> str:
    name, table = re.escape(member.pipeline), re.escape(member.destination)
    general = re.sub(rf"(`tablesync \w+) {name}(?=[ `])", r"\1 TABLE", warning)
    general = re.sub(rf"^{table}(?= )", "The table", general)
    return re.sub(rf"(?<= ){table}(?=[,.]?( |$))", "the table", general)


def _named(tables: list[str]) -> str:
    return tables[0] if len(tables) == 1 else listing(tables)
