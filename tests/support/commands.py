"""The installed tablesync command, as a process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

TABLESYNC = str(Path(sys.executable).with_name("tablesync"))


class Command:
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
            self.out, self.err = self.process.communicate(timeout=150)
        finally:
            self.kill()
        assert self.process.returncode == code, (self.out, self.err)
        assert "Traceback" not in (self.err or ""), self.err
        return self

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def kill(self):
        if not self._killed:
            self._killed = True
            with self.process, suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


def tablesync(folder, *arguments, code=0, **environment):
    return Command(folder, *arguments, **environment).end(code)
