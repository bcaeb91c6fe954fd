"""The publish job of a verify, a repair or a deletes run. It compares and fixes the table in one transaction."""

from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from pipelines.common.names import counted
from pipelines.config.modes import CheckMode
from pipelines.config.transformers import protected_outputs
from pipelines.destinations.diff import SAMPLES, Differences, Sample, Selections, json_value
from pipelines.destinations.diff_listing import HIDDEN_KEY, Listing, Privacy
from pipelines.destinations.merge import Counts
from pipelines.destinations.repair import Reconciliation, RepairOptions
from pipelines.destinations.staging import StagingTable
from pipelines.errors import SyncError
from pipelines.ledger import Transaction
from pipelines.ledger.differences import DifferingRow
from pipelines.ledger.rejects import Reject, key_as_text, key_order
from pipelines.ledger.runs import Run
from pipelines.operations.sync.publish import (
    ChangeLog,
    keys_of,
    needs_finish,
    record_lineage,
    refuse_shortfall,
    repeated_among,
    run_scripts_inside,
)
from pipelines.operations.sync.spec import LoadSpec
from pipelines.operations.sync.table_publish import TablePublish
from pipelines.operations.sync.watermark import Watermark
from pipelines.runs.operation import PublishResult

# A verify reports the rows that do not fit, where a load would stop at the first.
_MOST_REPORTED_REJECTS = 10_000
_NOT_RECORDED = "Only samples were recorded, since a row has text that does not fit the database's encoding."
# These are the names of the two loads of keys.
EVERY, RECENT = "every", "recent"


def reject_limit(spec: LoadSpec) -> int:
    return spec.entry.max_rejected + _MOST_REPORTED_REJECTS


class VerifyPublish(TablePublish):
    writer: Reconciliation

    @property
    def most_rejected(self) -> int:
        return reject_limit(self.spec)

    @property
    def _writes(self) -> bool:
        return self.spec.request.mode is not CheckMode.VERIFY

    def prepare(self, tx: Transaction, *, has_pre_scripts: bool) -> None:
        self._tx = tx
        with self.attempt.step("check", self.attempt.run.rows_staged):
            self._read_staging()
        if self._writes:
            tx.destination.lock_out_writers(self.writer.table)
            self._watermark = Watermark(self.attempt, tx, self.spec, self.plan)

    def run_pre_scripts(self) -> None:
        scripts = self.spec.pre_scripts
        if not (scripts and self._writes):
            return
        rows_before = self.writer.size()
        run_scripts_inside(self.attempt, self._tx.destination, "preScripts", scripts)
        if self.writer.size() < rows_before:
            raise SyncError("preScripts remove rows that only a load would bring back. Use prePurge and purgeWhere.")

    def before_writes(self) -> None:
        if self.orphans:
            self._rejected = self._tx.ledger.rejects.of_run(self.attempt.run.id)
        self._found = self._compare_and_record() if self.writer.has_rows else None
        if self._writes:
            with self.attempt.step("publish"):
                self.writer.begin()
                self._change_log.conclude()

    def after_writes(self, counts: Counts) -> None:
        if self._writes:
            with self.attempt.step("publish") as step:
                self._counts = counts = self.writer.finish(counts)
                step.rows = counts.inserted + counts.updated + counts.deleted

    def run_post_scripts(self) -> None:
        if self._writes:
            run_scripts_inside(self.attempt, self._tx.destination, "postScripts", self.spec.post_scripts)

    def conclude(self) -> PublishResult:
        result = self._conclude_fix() if self._writes else PublishResult(findings=self._findings())
        self._tx.ledger.rejects.discard_unpublished(self.attempt.run.id)
        return result

    def _conclude_fix(self) -> PublishResult:
        tx, spec = self._tx, self.spec
        if self._found:
            open_rejects = tx.ledger.rejects.open(self.attempt.run.owner)
            tx.ledger.rejects.close(list(self._staged.among(keys_of(open_rejects))))
            # It compares again, because a trigger, a script or updateWhen may have had the last word.
            may_differ = self._found.total or spec.post_scripts
            self._found = replace(self._found, remaining=self._compare()[0].total if may_differ else 0)
        matches_source = self._found is not None and self._found.remaining == 0

        def record_state(tx: Transaction, published: Run) -> None:
            record_lineage(tx, published, spec)
            self._watermark.after_check(self._counts, matches_source=matches_source)

        return PublishResult(
            changes=self._counts,
            findings=self._findings(),
            outcome=self._change_log.outcome(),
            needs_finish=needs_finish(self.attempt.config, spec),
            after_fence=record_state,
        )

    def _findings(self) -> dict[str, Any] | None:
        return asdict(self._found) if self._found else None

    def _read_staging(self) -> None:
        attempt, tx, spec = self.attempt, self._tx, self.spec
        run, session = attempt.run, tx.destination
        plan = self.plan
        refuse_shortfall(tx, run, spec, plan)
        chunks = tx.ledger.jobs.chunks(run.id)
        staged = {}
        for load in plan.loads:
            rows = sum(chunk.rows_staged for chunk in chunks[load.first_chunk - 1 : load.last_chunk])
            staged[load.name] = StagingTable(session, run.staging_of(load.name), load.mapping, rows)
        self._staged = staged.pop(plan.main.name)
        if plan.main.mapping.widened:
            self._staged.ensure_table()
        if plan.main.mapping.key and not plan.main.keys_only:
            self._staged.leave_one_per_key(self._staged.unchanged_table(), plan.main.mapping.key)
        self._rejected = tx.ledger.rejects.of_run(run.id)
        self._change_log = ChangeLog(attempt, tx, spec, self._staged)
        options = RepairOptions(
            spec.mode,
            plan.scope.values,
            spec.flag_column,
            spec.pipeline.sync_modes.verify.ignore_columns,
            count_extras=plan.extras_in_doubt is None,
            force=spec.request.force,
            has_rows=not plan.main.keys_only,
            only_compares=not self._writes,
            observer=self._change_log.observe if self._change_log.is_kept else None,
        )
        self.writer = Reconciliation(
            session,
            self._staged,
            options,
            every=staged.get(EVERY),
            recent=staged.get(RECENT),
            rejected=keys_of(self._rejected),
        )

    def _compare_and_record(self) -> Differences:
        found, selections, unfit = self._compare()
        if not found.total:
            return found
        privacy = self._privacy()
        listing = Listing(self._tx.destination, self._staged, privacy, under_lock=self._writes)
        rows = chain(*(listing.rows(kind, some) for kind, some in selections.items()), map(_unfit_row, unfit))
        recorded, limits = 0, [_NOT_RECORDED]
        with self.attempt.step("record") as step, self._tx.destination.unless_refused():
            step.rows = recorded = self._tx.ledger.differences.record(self.attempt.run, rows)
            limits = listing.limits
        samples = tuple(_without_hidden_values(sample, privacy) for sample in found.samples)
        return replace(found, samples=samples, recorded=recorded, limits=tuple(limits))

    def _privacy(self) -> Privacy:
        mapping, outputs = self._staged.mapping, protected_outputs(self.spec.transformers)
        protected = {placed.column.name for placed in mapping.placements if placed.source.casefold() in outputs}
        return Privacy(mapping.key, protected, keys_only=self.spec.entry.keep_rejected == "keys")

    def _compare(self) -> tuple[Differences, Selections, list[Reject]]:
        with self.attempt.step("compare", self._staged.rows):
            found, selections = self.writer.compare()
        # A row that a load has already set aside is no news.
        open_rejects = self._tx.ledger.rejects.open(self.attempt.run.owner) if self._rejected else []
        known = repeated_among(self._rejected, open_rejects)
        unfit = sorted((row for row in self._rejected if row.id not in known), key=key_order)
        notes = []
        if self.plan.extras_in_doubt:
            notes.append(f"Extra rows were not looked for: {self.plan.extras_in_doubt}.")
        if known:
            notes.append(f"Not compared: {counted(len(known), 'open reject')}. `tablesync rejects` lists them.")
        samples = [
            Sample("unfit", {name: json_value(value) for name, value in (row.row_key or {}).items()}, reason=row.reason)
            for row in unfit[:SAMPLES]
        ]
        found = replace(found, unfit=len(unfit), samples=(*found.samples, *samples), notes=tuple(notes))
        return found, selections, unfit


def _unfit_row(reject: Reject) -> DifferingRow:
    columns = [reject.column_name] if reject.column_name else []
    return DifferingRow("unfit", key_as_text(reject.row_key), columns=columns, note=reject.reason)


def _without_hidden_values(sample: Sample, privacy: Privacy) -> Sample:
    hidden = [name for name in sample.key if privacy.hides(name, in_table=sample.kind == "extra")]
    return replace(sample, key=sample.key | dict.fromkeys(hidden, HIDDEN_KEY))
