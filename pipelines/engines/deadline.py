"""Enforces commandTimeout on every source. A frozen server obeys neither its own timeouts nor a driver's cancel.

So the driver runs in a thread of its own, and the caller can always stop waiting for it. A thread that was left behind
closes its connection when the driver returns.
"""

import math
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar, cast

from pipelines.common.hiding import foreign_cause, is_hiding, up_to_unknown_quote
from pipelines.engines.errors import STOPPED, StoppedError, past_timeout
from pipelines.engines.source import Reader, ReadRequest, SourceEngine
from pipelines.errors import CancelledStatementError, SyncError, TransientError

T = TypeVar("T")

# A cancel that comes just before its statement has no effect.
_SECONDS_BETWEEN_CANCELS = 1
# The caller waits this long for a connection to close. After that, closing goes on in the background.
CLOSING_SECONDS = 3.0
_END = object()

_Work = Callable[[], object]


def _serve(queue: SimpleQueue[_Work | None]) -> None:
    while work := queue.get():
        work()
        # Otherwise the idle thread would keep the last batch, and a reader that nobody closed, in memory.
        del work


def _run_into(outcome: Future[Any], work: _Work) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def answer_in_time(connection: str, outcome: Future[T], seconds: float | None) -> T:
    """Waits for a short question to a server, which another thread asks."""
    if not wait([outcome], seconds).done:
        raise TransientError(f"{connection}: the server gave no answer within {seconds:g} s.")
    return outcome.result()


def ask_in_time(connection: str, question: Callable[[], T], seconds: float | None) -> T:
    outcome: Future[T] = Future()
    threading.Thread(target=copy_context().run, args=(_run_into, outcome, question), name="source", daemon=True).start()
    return answer_in_time(connection, outcome, seconds)


class _Interruptible(Protocol):
    def interrupt(self) -> None: ...


Opened = TypeVar("Opened", bound=_Interruptible)


class Timed(Generic[Opened]):
    """Connects at the first call. Each call, or each stream of rows, may take up to `timeout`.

    The caller's time between two batches does not count. After a timeout or an interrupt, it can only be closed.
    """

    # A message may quote any part of this.
    _query = ""

    def __init__(
        self, connection: str, opening: Callable[[], AbstractContextManager[Opened]], timeout: float, too_late: str
    ) -> None:
        self._connection, self._opening, self._too_late = connection, opening, too_late
        self._limit = timeout or math.inf
        self._resources = ExitStack()
        self._opened: Opened | None = None
        self._queue: SimpleQueue[_Work | None] = SimpleQueue()
        # A signal wakes the caller when its work is done or the reader is stopped.
        self._signals: SimpleQueue[object] = SimpleQueue()
        self._lock = threading.Lock()
        self._stop_reason = ""
        self._is_closed = False
        self._end_thread = weakref.finalize(self, self._queue.put, None)
        threading.Thread(target=copy_context().run, args=(_serve, self._queue), name="source", daemon=True).start()

    @property
    def reader(self) -> Opened:
        """Offers every method of what was opened, under the time limit."""
        return cast(Opened, _MethodProxy(self._call))

    def connect(self) -> Opened:
        """Gives what was opened, for the sake of its attributes."""
        return cast(Opened, self._await(self._connected, self._limit))

    def _connected(self) -> Opened:
        if self._opened is None:
            self._opened = self._resources.enter_context(self._opening())
            self._raise_if_stopped()
        return self._opened

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        def work() -> Any:
            result = getattr(self._connected(), method)(*arguments, **options)
            if isinstance(result, Generator):
                self._resources.callback(result.close)
            return result

        with self._hiding_values(is_describing=method == "describe"):
            result = self._await(work, self._limit)
        return self._stream(result) if isinstance(result, Iterator) else result

    def _stream(self, parts: Iterator[Any]) -> Generator[Any]:
        seconds_left = self._limit
        try:
            while True:
                started = time.monotonic()
                with self._hiding_values():
                    part = self._await(partial(next, parts, _END), seconds_left)
                seconds_left -= time.monotonic() - started
                if part is _END:
                    return
                yield part
        finally:
            if isinstance(parts, Generator):
                self._submit(parts.close)

    @contextmanager
    def _hiding_values(self, *, is_describing: bool = False) -> Iterator[None]:
        """Every error of a source passes here, and a server may quote the value that it failed on in any form."""
        try:
            yield
        except (TransientError, StoppedError, CancelledStatementError):
            raise
        except SyncError as error:
            cause = foreign_cause(error) if is_hiding() and self._opened is not None else None
            if cause and is_describing:
                # This is where a mistake in the query shows, and few servers read a row for it.
                error.args = (up_to_unknown_quote(str(error), lambda quoted: quoted.casefold() in self._query),)
            elif cause:
                error.args = (
                    f"{self._connection}: the read failed with {type(cause).__name__}. The message is left out, as it "
                    "may quote a protected value. Run the query on the source to see it.",
                )
            raise

    def _submit(self, work: _Work) -> Future[Any]:
        outcome: Future[Any] = Future()
        self._queue.put(partial(_run_into, outcome, work))
        return outcome

    def _await(self, work: _Work, seconds: float) -> Any:
        def unless_stopped() -> object:
            self._raise_if_stopped()
            return work()

        self._raise_if_stopped()
        outcome = self._submit(unless_stopped)
        outcome.add_done_callback(self._signals.put)
        try:
            self._signals.get(timeout=None if seconds == math.inf else max(seconds, 0))
        except Empty:
            self._stop(self._too_late)
        except BaseException:  # such as Ctrl-C
            self.interrupt()
            raise
        # A cancelled statement can end as if it were complete, and its rows must not pass for the result.
        self._raise_if_stopped()
        return outcome.result()

    def _raise_if_stopped(self) -> None:
        if self._stop_reason or self._is_closed:
            raise StoppedError(f"{self._connection}: {self._stop_reason or STOPPED}.") from None

    def interrupt(self) -> None:
        """Frees the caller at once, and asks the server to stop in the background. Any thread may call it."""
        self._stop(STOPPED)

    def _stop(self, reason: str) -> None:
        with self._lock:
            if self._stop_reason or self._is_closed:
                return
            self._stop_reason = reason
            returned = threading.Event()
            cancelling = threading.Thread(target=self._cancel, args=(returned,), name="source cancel", daemon=True)
            cancelling.start()
            # Closing is queued behind these, so no cancel can reach the connection's next user.
            self._submit(returned.set)
            self._submit(cancelling.join)
        self._signals.put(reason)

    def _cancel(self, returned: threading.Event) -> None:
        while True:
            if self._opened is not None:
                self._opened.interrupt()
            if returned.wait(_SECONDS_BETWEEN_CANCELS):
                return

    def close(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
        closed = self._submit(self._resources.close)
        self._end_thread()
        if wait([closed], CLOSING_SECONDS).done:
            closed.result()


class TimedReader(Timed[Reader]):
    def __init__(self, engine: SourceEngine, request: ReadRequest) -> None:
        opening = partial(engine.reader, request)
        super().__init__(engine.connection, opening, request.timeout, past_timeout(request.timeout))
        self._query = request.query.text.casefold()


class _MethodProxy:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)


@contextmanager
def timed_reader(engine: SourceEngine, request: ReadRequest) -> Iterator[Reader]:
    with closing(TimedReader(engine, request)) as timed:
        yield timed.reader
