"""Starts the processes that load the chunks of a local run.

A spawned process takes half a second to import the product. A forked one has it already, but would also have the
parent's connections, and the locks of its other threads. So a program forks before it has either, or not at all.
"""

import atexit
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pipelines.common.telemetry import use_json_if_wanted
from pipelines.config.config import Config
from pipelines.engines.registry import close_engines

# Each fork takes a few milliseconds, also of a run that then needs none. Beyond this many, a spawn on demand is better.
_MOST_FORKS = 16
# Arrow's allocator starts this thread as it is imported, and looks after its own locks in a fork.
_ALLOCATOR_THREAD = "jemalloc_bg_thd"


@contextmanager
def without_sigint() -> Iterator[None]:
    """A process or thread that starts here inherits the signal mask, so only the runner ever gets Ctrl-C."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Terminated(SystemExit):
    """The program got SIGTERM."""


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """For a program's main thread, after it has forked. A second SIGTERM ends the program at once."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise Terminated(128 + number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def spawned_pool(size: int) -> Executor:
    """Starts each process when a chunk first needs it. This is safe at any time, and on any system."""
    return ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _follow_parent)


def forked_pool(config: Config, size: int) -> Executor | None:
    """Starts all of its processes now. It is for a program's own start, and gives None where a fork is not safe."""
    if size > _MOST_FORKS or not _is_only_thread():
        return None
    close_engines(config.folder)
    pool = ProcessPoolExecutor(size, multiprocessing.get_context("fork"), _start_forked, (config.folder,))
    with without_sigint():
        # The pool forks when it is first given work.
        pool.submit(os.getpid)
    return pool


def _is_only_thread() -> bool:
    """Counts a driver's own threads too. Only Linux lists them, and macOS's libraries do not survive a fork anyway."""
    try:
        names = [(thread / "comm").read_text().strip() for thread in Path("/proc/self/task").iterdir()]
    except OSError:
        return False
    return len(names) - names.count(_ALLOCATOR_THREAD) == 1


def _follow_parent() -> None:
    """A chunk process logs like its parent, and does not outlive it."""
    use_json_if_wanted()

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start_forked(folder: Path) -> None:
    """A forked process would end without its exit handlers, which close connections and send a trace's last spans."""
    _follow_parent()

    def clean_up_at_exit() -> None:
        threading.main_thread().join()
        # In newer Pythons a fork forgets the handlers of its parent, which made the engines.
        close_engines(folder)
        atexit._run_exitfuncs()

    threading.Thread(target=clean_up_at_exit).start()
