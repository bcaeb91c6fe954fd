"""Draws a progress bar for each run on a terminal."""

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as RichProgress

from pipelines.common.names import counted
from pipelines.ledger.backfill import Backfill
from pipelines.monitoring.progress import Progress, describe
from pipelines.runs.request import Cause


class Bars(RichProgress):
    def __init__(self) -> None:
        name, detail = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[detail]}"))
        super().__init__(
            *(name, BarColumn(24), TimeElapsedColumn(), detail),
            console=Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True),
            transient=True,
            # Results go to standard output, wherever that is.
            redirect_stdout=False,
        )
        self._by_run: dict[str, TaskID] = {}
        self._backfills: dict[str, TaskID] = {}

    def draw(self, progress: Progress) -> None:
        run = progress.run
        if backfill := progress.backfill:
            self._draw_periods(run.pipeline, backfill, progress.rows_read)
        if run.id not in self._by_run:
            kind = "period" if run.cause == Cause.BACKFILL else run.mode
            self._by_run[run.id] = self.add_task(f"{run.pipeline} ({kind})", total=None, detail="")
        # The publish is the last part of the bar. One chunk has no known share, so its bar just pulses.
        total = progress.chunks + 1 if progress.chunks > 1 else None
        self.update(self._by_run[run.id], total=total, completed=progress.chunks_done, detail=describe(progress))

    def _draw_periods(self, pipeline: str, backfill: Backfill, rows_under_way: int) -> None:
        """This bar stays from one period to the next."""
        if pipeline not in self._backfills:
            self._backfills[pipeline] = self.add_task(f"{pipeline} (backfill)", total=None, detail="")
            # A period's own bar belongs below it.
            for run_id in list(self._by_run):
                self.erase(run_id)
        done, periods = backfill.periods_done, len(backfill.periods)
        detail = f"{done:,} of {counted(periods, 'period')}, {counted(backfill.rows_read + rows_under_way, 'row')}"
        self.update(self._backfills[pipeline], total=periods, completed=done, detail=detail)

    def start(self) -> None:
        super().start()
        for task in self.task_ids:
            self.update(task, visible=True)

    def stop(self) -> None:
        """On starting again, Rich erases as many lines as it last drew, and those would be a run's report."""
        for task in self.task_ids:
            self.update(task, visible=False)
        super().stop()

    def erase(self, run_id: str) -> None:
        if run_id in self._by_run:
            self.remove_task(self._by_run.pop(run_id))
