"""The tablesync command, as a process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from tests.support.forks import fork
from workers.__main__ import main

TABLESYNC = str(Path(sys.executable).with_name("tablesync"))
_PATIENCE_SECONDS = 150


class Ended(NamedTuple):
    code: int
    out: str | None
    err: str | None

    def expecting(self, code):
        assert self.code == code, (self.out, self.err)
        assert "Traceback" not in (self.err or ""), self.err
        return self

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Command:
    """The installed program."""

    def __init__(self, folder, *arguments, log=None, **environment):
        streams = {"stdout": log, "stderr": log} if log else {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._killed = False
        self.process = subprocess.Popen(
            [TABLESYNC, *map(str, arguments)],
            cwd=folder,
            env={**os.environ, **environment},
            text=True,
            start_new_session=True,
            **streams,
        )

    def end(self, code=0):
        try:
            streams = self.process.communicate(timeout=_PATIENCE_SECONDS)
        finally:
            self.kill()
        return Ended(self.process.returncode, *streams).expecting(code)

    def kill(self):
        if not self._killed:
            self._killed = True
            with self.process, suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


def _become_command(folder, arguments, environment, *streams):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.argv = [TABLESYNC, *map(str, arguments)]
    main()


def tablesync(folder, *arguments, code=0, **environment):
    """Runs it to its end, in a process that is spared the imports. `Command` is what can be timed."""
    with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as err:
        given = folder, arguments, {**os.environ, **environment}, out.name, err.name
        with closing(fork(_become_command, *given)) as process:
            try:
                process.join(_PATIENCE_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.join()
            return Ended(process.exitcode, out.read(), err.read()).expecting(code)
