"""Reports what a verify or a repair found, in the forms that commands and tasks give out."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from pipelines.common import names
from pipelines.common.codec import decode
from pipelines.common.names import counted
from pipelines.destinations.diff import Differences, Sample
from pipelines.destinations.keys import describe_key
from pipelines.ledger.runs import Run


def findings_of(run: Run) -> Differences | None:
    return decode(Differences, run.findings) if run.findings else None


def combined_findings(stored: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Adds up what the members of a group found. Their samples stay with their own runs."""
    if not stored:
        return None
    found = [decode(Differences, findings) for findings in stored]
    total = Differences(
        missing=sum(one.missing for one in found),
        extra=sum(one.extra for one in found),
        different=sum(one.different for one in found),
        unfit=sum(one.unfit for one in found),
        pending=sum(one.pending or 0 for one in found),
        remaining=sum(one.standing for one in found) if any(one.remaining is not None for one in found) else None,
    )
    return asdict(total)


def findings_report(found: Differences) -> dict[str, Any]:
    return {
        **{name: getattr(found, name) for name in ("missing", "extra", "different", "unfit", "pending", "remaining")},
        "columns": found.columns,
        "notCompared": list(found.not_compared),
        "samples": [{**vars(sample), "columns": list(sample.columns)} for sample in found.samples],
        "notes": list(found.notes),
    }


def headline(found: Differences) -> str:
    counts = {"missing": found.missing, "extra": found.extra, "different": found.different, "unfit": found.unfit}
    listed = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what != "unfit")
    return listed if found.total else "no differences"


def details(found: Differences, pipeline: str) -> Iterator[str]:
    yield from (f"  {sample.kind:<10} {_described(sample)}" for sample in found.samples)
    if len(found.samples) < found.total:
        listed = f", which `{names.command('differences', pipeline)}` lists" if found.recorded else ""
        yield f"  and {found.total - len(found.samples):,} more{listed}"
    if found.columns:
        yield "Differences by column: " + ", ".join(f"{name} {count:,}" for name, count in found.columns.items()) + "."
    if found.not_compared:
        yield f"Not synced, so not compared: {', '.join(found.not_compared)}."
    yield from found.notes
    if found.remaining is None:
        yield from _advice(found)
    elif found.remaining:
        causes = "A row that does not fit stays out, and updateWhen, a trigger or a script can keep one different."
        yield f"Not fixed: {counted(found.remaining, 'row')}. {causes}"


def _described(sample: Sample) -> str:
    key = describe_key(sample.key)
    if sample.reason:
        return f"{key}: {sample.reason}" if key else sample.reason
    columns = f" in {names.listing(sample.columns)}" if sample.columns else ""
    return f"{key}{columns}{' (pending)' if sample.pending else ''}"


def _advice(found: Differences) -> Iterator[str]:
    if found.pending:
        yield (
            f"Pending: {found.pending:,} of these changed at the source since about the last run. "
            "That need not be damage, and the next incremental brings them."
        )
    elif found.pending is None and found.missing + found.different:
        yield "Some may have merely changed since the last run. Telling which takes a key, a window and a watermark."
    if found.extra:
        yield "Extra rows may have been deleted at the source since the last full load (mass) or deletes run."
