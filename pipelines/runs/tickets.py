"""Which jobs of a run may go out now. A ticket is all that travels: the rest is in the ledger."""

from dataclasses import dataclass

from pipelines.config.config import Config
from pipelines.ledger import Books
from pipelines.ledger.jobs import PLAN, Job, JobStatus
from pipelines.ledger.runs import Run


@dataclass(frozen=True)
class Ticket:
    table: str
    source: str
    destination: str
    run_id: str
    number: int
    # The attempt that the ticket is for. It tells a new message from a second delivery of an old one.
    attempt: int

    @classmethod
    def for_job(cls, run: Run, job: Job) -> "Ticket":
        return cls(run.pipeline, *connections_of(run), run.id, job.number, job.attempt + 1)

    @property
    def connections(self) -> set[str]:
        return {self.source, self.destination} if self.number >= PLAN else {self.destination}


def connections_of(run: Run) -> tuple[str, str]:
    if "connections" in run.request:
        source, destination = run.request["connections"]
        return source, destination
    pipeline = run.request["pipeline"]
    return pipeline["source"]["connection"], pipeline["destination"]["connection"]


def issue_tickets(config: Config, books: Books, run: Run) -> list[Ticket]:
    """Call with the run locked.

    Only as many chunks go out as could run at once, and each finished one sends the next. So a long refresh never
    fills the queue, and other tables take turns with it.
    """
    room = min(config.connection(name).max_concurrency for name in connections_of(run))
    room -= len(books.jobs.under_way(run.id))
    now = books.session.now()
    due = books.jobs.due(run.id, now, room) if room > 0 else []
    sent = [books.jobs.update(job, status=JobStatus.SENT, sent_at=now, due_at=None) for job in due]
    return [Ticket.for_job(run, job) for job in sent if job]
