"""The tablesync command, as a process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import mkdtemp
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
        assert code in (None, self.code), (self.out, self.err)
        assert "Traceback" not in (self.err or ""), self.err
        return self

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Command:
    """The installed program. `through` is a command that becomes it, such as nsenter."""

    def __init__(self, folder, *arguments, log=None, through=(), **environment):
        streams = {"stdout": log, "stderr": log} if log else {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._killed = False
        self.process = subprocess.Popen(
            [*through, TABLESYNC, *map(str, arguments)],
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


class ForkedCommand:
    """Like `Command`, but spared the imports, so it shows nothing of how the program starts."""

    def __init__(self, folder, *arguments, **environment):
        self._killed, self._streams = False, Path(mkdtemp(prefix="tablesync-command-"))
        out, err = self._streams / "out", self._streams / "err"
        out.touch()
        err.touch()
        self.process = fork(_become_command, folder, arguments, {**os.environ, **environment}, out, err)

    def end(self, code=0):
        try:
            self.process.join(_PATIENCE_SECONDS)
        finally:
            self.kill()
        return self._ended.expecting(code)

    def kill(self):
        if self._killed:
            return
        self._killed = True
        with closing(self.process):
            # It may not have a process group of its own yet.
            self.process.kill()
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.join()
            self._ended = Ended(self.process.exitcode, *((self._streams / name).read_text() for name in ("out", "err")))
        shutil.rmtree(self._streams)


def tablesync(folder, *arguments, code=0, **environment):
    """Runs it to its end. `Command` is what can be timed."""
    return ForkedCommand(folder, *arguments, **environment).end(code)
