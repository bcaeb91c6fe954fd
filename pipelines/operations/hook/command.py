"""Runs a hook's command in a process group that ends with its timeout, with a cancel, and with this process."""

import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from pipelines.common import redaction
from pipelines.config.config import Config
from pipelines.config.hooks import HookConfig
from pipelines.config.variables import expanded
from pipelines.errors import ConfigError, SyncError, TransientError
from pipelines.operations.hook.delivery import as_json, as_text
from pipelines.runs.attempt import Attempt

# A command has this long between SIGTERM and SIGKILL.
GRACE_SECONDS = 2
_TICK_SECONDS = 0.05
_MOST_BYTES_HELD = 64 * 1024
_MOST_LINES_KEPT = 20
_MOST_CHARACTERS_KEPT = 2000
# A shorter value, such as "true", is a setting and not a secret.
_SHORTEST_SECRET = 6
# Colours and control characters would act on the terminal that shows the error.
_NOT_TEXT = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
# The guard leads the group. It kills it when its input closes or falls silent, so it works after a kill -9 of ours.
_GUARD = """
import os, select, signal, sys
for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGTTIN, signal.SIGTTOU):
    signal.signal(number, signal.SIG_IGN)
os.close(1)
while select.select([0], [], [], float(sys.argv[1]))[0] and os.read(0, 4096):
    pass
os.killpg(0, signal.SIGKILL)
"""
# The guard must act before the lease ends and another worker starts the command again.
_SHARE_OF_LEASE = 0.9


def run_command(attempt: Attempt, hook: HookConfig, payload: dict[str, Any]) -> None:
    config = attempt.config
    arguments = [expanded(one, "The command", config.folder) for one in hook.command or ()]
    folder = config.folder / expanded(hook.cwd or ".", "Its cwd", config.folder)
    own = {name: expanded(as_text(value), f"env.{name}", config.folder) for name, value in hook.env.items()}
    environment = {**os.environ, **own}
    _remember_secrets(config, environment)
    # A local run's threads block Ctrl-C, and the command would inherit that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    with tempfile.TemporaryFile() as given, _guarded_group(attempt) as (guard, on_tick):
        given.write(f"{as_json(payload)}\n".encode())
        given.seek(0)
        streams: dict[str, Any] = {"stdin": given, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            process = subprocess.Popen(arguments, cwd=folder, env=environment, process_group=guard.pid, **streams)
        except OSError as error:
            remedy = (
                "Check its cwd." if not folder.is_dir() else "Check the PATH that tablesync has, or give a full path."
            )
            raise SyncError(f"It could not be started: {error.filename}: {error.strerror}. {remedy}") from None
        output = _Output(process)
        try:
            has_ended = output.follow(hook.timeout, on_tick)
        finally:
            _stop(guard.pid, output)
        was_guarded = _is_alive(guard)
    if not has_ended:
        raise SyncError(
            f"It was killed after {hook.timeout:g} s. Raise timeoutSeconds if it needs more.{output.tail()}"
        )
    if process.returncode == -signal.SIGKILL and not was_guarded:
        raise TransientError("It was killed, because its lease could not be renewed in the ledger.")
    if code := process.returncode:
        ending = f"exited with {code}" if code > 0 else f"was killed by signal {-code}"
        raise SyncError(f"It {ending}.{output.tail()}")


@contextmanager
def _guarded_group(attempt: Attempt) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """Gives the guard, and what to call while waiting. Leaving the block kills whatever is left in the group."""
    silence = attempt.config.settings.lease_seconds * _SHARE_OF_LEASE
    command = [sys.executable, "-I", "-S", "-c", _GUARD, str(silence)]
    guard = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0)
    assert guard.stdin is not None
    assert guard.stdout is not None
    lifeline = guard.stdin

    def reassure() -> None:
        with suppress(OSError, ValueError):
            lifeline.write(b".")

    def on_tick() -> None:
        attempt.check()
        # There a heartbeat can wait behind any long write, and the sweeper allows for that.
        if attempt.ledger.engine.dialect.capabilities.single_writer:
            reassure()

    attempt.on_renewal = reassure
    with guard:
        # The guard closes its output once it ignores the signals that are meant for the command.
        guard.stdout.read()
        yield guard, on_tick


def _is_alive(guard: "subprocess.Popen[bytes]") -> bool:
    """A guard that has killed the group may end a moment after the command."""
    with suppress(subprocess.TimeoutExpired):
        guard.wait(_TICK_SECONDS)
    return guard.returncode is None


class _Output:
    """Holds only the end of what a process writes."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout is not None
        self.process, self._stream = process, process.stdout
        self._held = b""

    def follow(self, seconds: float, on_tick: Callable[[], None] = lambda: None) -> bool:
        """Gives False if the process has not ended by then. A child of its own may keep the pipe open for longer."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None:
            if time.monotonic() > deadline:
                return False
            on_tick()
            self._read(_TICK_SECONDS)
        self._read(0)
        return True

    def _read(self, seconds: float) -> None:
        waiting = select.poll()
        waiting.register(self._stream, select.POLLIN)
        if waiting.poll(seconds * 1000):
            data = os.read(self._stream.fileno(), _MOST_BYTES_HELD)
            self._held = (self._held + data)[-_MOST_BYTES_HELD:]
            if not data:
                time.sleep(seconds)

    def close(self) -> None:
        self._stream.close()

    def tail(self) -> str:
        """Redacts before it cuts, since half a secret would not be recognised."""
        text = redaction.redact(_NOT_TEXT.sub("", self._held.decode(errors="replace")))
        lines = [line.rstrip() for line in text.splitlines() if line.strip()][-_MOST_LINES_KEPT:]
        kept = "\n".join(f"  {line}" for line in lines)[-_MOST_CHARACTERS_KEPT:]
        return f" Its output ends:\n{kept}" if kept else ""


def _stop(group: int, output: _Output) -> None:
    """The guard has not been waited for, so the group's id cannot have become another's."""
    if output.process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGTERM)
        output.follow(GRACE_SECONDS)
        # The command may have left the group.
        output.process.kill()
        output.process.wait()
    output.close()


def _remember_secrets(config: Config, environment: Mapping[str, str]) -> None:
    """A command may print its environment, or a password that this process has had no use for yet."""
    for name, value in environment.items():
        if redaction.names_credential(name) and name not in ("PWD", "OLDPWD") and len(value) >= _SHORTEST_SECRET:
            redaction.remember(value)
    urls = [value for value in environment.values() if "://" in value]
    for connection in config.connections:
        with suppress(ConfigError):
            urls.append(config.url(connection))
    for url in urls:
        with suppress(ArgumentError, ValueError):
            redaction.remember(make_url(url).password or "")
