"""Lets a caller that must not wait, such as a page, give up on a database that hangs.

No driver's timeout covers an open connection to a server that has frozen. So a thread asks first, and only it is stuck.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar

from pipelines.errors import TransientError

ANSWER_SECONDS = 3.0
# A connection can stay stuck after its server is back, so another one is tried.
_ASK_AGAIN_SECONDS = 15.0

# These have answered within the current `without_hanging`.
_answered: ContextVar[set["Probe"] | None] = ContextVar("answered", default=None)


@contextmanager
def without_hanging() -> Iterator[None]:
    token = _answered.set(set())
    try:
        yield
    finally:
        _answered.reset(token)


class Probe:
    """Callers share one question to a database, so only the first of them wait for one that is silent."""

    def __init__(self, name: str, ask: Callable[[], object]) -> None:
        self._name, self._ask = name, ask
        self._lock = threading.Lock()
        self._answer: Future[None] | None = None
        self._asked_at = 0.0
        self._silent_since: float | None = None

    def require_answer(self) -> None:
        answered = _answered.get()
        if answered is None or self in answered:
            return
        with self._lock:
            now = time.monotonic()
            if self._answer is None or self._answer.done() or now - self._asked_at > _ASK_AGAIN_SECONDS:
                self._answer, self._asked_at = Future(), now
                threading.Thread(target=self._put_question, args=(self._answer,), daemon=True).start()
            answer = self._answer
            since = self._silent_since = self._silent_since or now
        if not wait([answer], max(since + ANSWER_SECONDS - now, 0)).done:
            raise TransientError(
                f"{self._name}: the database has not answered for {time.monotonic() - since:.0f} s. "
                "Check its server and the network to it."
            )
        answer.result()
        answered.add(self)

    def _put_question(self, answer: Future[None]) -> None:
        started = time.monotonic()
        try:
            self._ask()
        except Exception as error:
            # An error that comes late is the driver's timeout, so the server is still silent.
            if time.monotonic() - started < ANSWER_SECONDS:
                self._end_silence()
            answer.set_exception(error)
        else:
            self._end_silence()
            answer.set_result(None)

    def _end_silence(self) -> None:
        with self._lock:
            self._silent_since = None
