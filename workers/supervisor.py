"""Starts Redis, beat, workers, the dashboard and Flower on this machine, and stops them all again."""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from pipelines.common.telemetry import wants_json
from pipelines.config import CONFIG_VARIABLE
from pipelines.errors import SyncError, UsageError
from tasks import broker

LOOPBACK = "127.0.0.1"
FLOWER_PORT, WEB_PORT = 5555, 8765
FLOWER_URL_VARIABLE = "TABLESYNC_FLOWER_URL"
# `up` sets this for the processes that it starts, unless it is given --verbose.
BRIEF_LOG_VARIABLE = "TABLESYNC_BRIEF_LOG"
_START_SECONDS = 30
# A chunk that is cut off after this is simply read again by the next worker.
_WARM_SHUTDOWN_SECONDS = 10


def logs_briefly() -> bool:
    return bool(os.environ.get(BRIEF_LOG_VARIABLE))


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def choose_ports(flower: int | None, web: int | None) -> tuple[int, int]:
    """Gives the ports of Flower and of the dashboard: each as given, else the usual one, else any that is free."""
    with ExitStack() as held:

        def hold(port: int) -> int:
            return int(held.enter_context(socket.create_server((LOOPBACK, port))).getsockname()[1])

        def usual_or_free(usual: int) -> int:
            try:
                return hold(usual)
            except OSError:
                return hold(0)

        for option, port in (("--flower-port", flower), ("--web-port", web)):
            try:
                if port:
                    hold(port)
            except OSError as error:
                raise UsageError(
                    f"{option} {port} cannot be used: {os.strerror(error.errno or 0)}. "
                    "Give another port, or leave the option out to get a free one."
                ) from None
        return flower or usual_or_free(FLOWER_PORT), web or usual_or_free(WEB_PORT)


def _relay(name: str, output: IO[bytes]) -> None:
    with output:
        for line in output:
            logging.getLogger(name).warning("%s", line.decode(errors="replace").rstrip())


class Supervisor:
    def __init__(self, config: Path, log_folder: Path | None = None) -> None:
        self.environment = {**os.environ, CONFIG_VARIABLE: str(config)}
        self._log_folder = log_folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    @property
    def redis_url(self) -> str:
        return self.environment[broker.URL_VARIABLE]

    def __enter__(self) -> Self:
        self._handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        for number in self._handlers:
            signal.signal(number, signal.default_int_handler)
        return self

    def __exit__(self, *_: object) -> None:
        # A second Ctrl-C must not leave half of them running.
        for number in self._handlers:
            signal.signal(number, signal.SIG_IGN)
        self._stop([name for name in self._processes if name != "redis"])
        self._stop(list(self._processes))
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def start(self, *, workers: int, concurrency: int | None, flower_port: int, web_port: int) -> str:
        """Gives the dashboard's URL."""
        if not self.environment.get(broker.URL_VARIABLE):
            self._start_redis()
        for number in range(1, workers + 1):
            size = ["--concurrency", str(concurrency)] if concurrency else []
            self._start_command(f"worker{number}", "worker", "--name", f"worker{number}", *size)
        self._start_command("beat", "beat")
        self._start_command("flower", "flower", "--port", str(flower_port))
        self.environment.setdefault(FLOWER_URL_VARIABLE, f"http://{LOOPBACK}:{flower_port}")
        self._start_command("web", "web", "--port", str(web_port))
        return f"http://{LOOPBACK}:{web_port}"

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                message = f"{name} stopped with exit code {process.returncode}, so the other processes are stopped too."
                if self._log_folder:
                    message += "\n" + (self._log_folder / f"{name}.log").read_text(errors="replace")[-2000:]
                raise SyncError(message)

    def _start_redis(self) -> None:
        import redis

        if shutil.which("redis-server") is None:
            raise SyncError(
                f"redis-server is not installed. Install it (apt install redis-server), or set {broker.URL_VARIABLE}."
            )
        port = free_port()
        self.environment[broker.URL_VARIABLE] = f"redis://{LOOPBACK}:{port}/0"
        options = ["--bind", LOOPBACK, "--port", str(port), "--save", "", "--loglevel", "warning"]
        # Redis cannot log JSON itself.
        self._start("redis", ["redis-server", *options], is_relayed=wants_json())
        deadline = time.monotonic() + _START_SECONDS
        with redis.Redis(LOOPBACK, port) as client:
            while time.monotonic() < deadline:
                self.check()
                with suppress(redis.ConnectionError):
                    client.ping()
                    return
                time.sleep(0.05)
        raise SyncError(f"redis-server did not answer within {_START_SECONDS} s.")

    def _start_command(self, name: str, *arguments: str) -> None:
        # -P keeps the current folder off the import path.
        self._start(name, [sys.executable, "-P", "-m", "workers", *arguments])

    def _start(self, name: str, command: list[str], *, is_relayed: bool = False) -> None:
        with ExitStack() as files:
            log: IO[str] | int = subprocess.PIPE if is_relayed else sys.stderr
            if self._log_folder:
                log = files.enter_context((self._log_folder / f"{name}.log").open("w"))
            # Each gets its own session, so that Ctrl-C reaches only the supervisor, which stops them in order.
            process = self._processes[name] = subprocess.Popen(
                command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        if process.stdout:
            threading.Thread(target=_relay, args=(name, process.stdout), daemon=True).start()

    def _stop(self, names: list[str]) -> None:
        processes = [self._processes.pop(name) for name in names]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _WARM_SHUTDOWN_SECONDS
        for process in processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
