"""The config of `onSuccess`. No run stores it: a process runs only what its own config file says."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pipelines.common import codec
from pipelines.config.alerts import WebhookUrl
from pipelines.config.base import Model, Scalar, Text, written_as
from pipelines.config.variables import expanded, unset_variables
from pipelines.errors import ConfigError

Kind = Literal["webhook", "command", "task"]
_KEYS_OF: dict[Kind, tuple[str, ...]] = {
    "webhook": ("headers", "timeout_seconds"),
    "command": ("cwd", "env", "timeout_seconds"),
    "task": ("queue",),
}
_COMMAND_SECONDS = 3600
_WEBHOOK_SECONDS = 10
WORKERS_QUEUE = "celery"
OWN_QUEUE_REFUSAL = (
    f'a task needs a "queue" that only your own workers read. tablesync\'s workers read "{WORKERS_QUEUE}", '
    "and would discard it"
)


def _arguments(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError('should be a list such as ["dbt", "build"], since no shell reads it')
    if not isinstance(given, list):
        return given
    # A whole number, as in ["--threads", 4], has only one way to be written.
    return [str(one) if isinstance(one, int) and not isinstance(one, bool) else one for one in given]


Argument = Annotated[str, written_as(r"[^\x00]*", "text with no NUL character")]
Command = Annotated[list[Argument], Field(min_length=1), BeforeValidator(_arguments, list[str | int])]
HeaderName = Annotated[str, written_as(r"[A-Za-z0-9_.-]+", "a header's name, such as Authorization")]
VariableName = Annotated[str, written_as(r"\w+", "a variable's name, of letters, digits and _")]


class HookConfig(Model):
    webhook: WebhookUrl | None = Field(None, repr=False)
    """A URL that is sent the run's JSON in a POST."""
    headers: dict[HeaderName, Scalar] = Field({}, repr=False)
    command: Command | None = Field(None, repr=False)
    """A program and its arguments. No shell reads them. The run's JSON is its standard input."""
    cwd: Text | None = None
    """The command's folder. Default: that of the config."""
    env: dict[VariableName, Scalar] = Field({}, repr=False)
    """Variables to add to the command's environment."""
    task: Text | None = None
    """The name of a Celery task, which is sent the run's JSON as its one argument."""
    queue: Text | None = None
    """A task needs one. It cannot be celery, which tablesync's own workers read."""
    timeout_seconds: float | None = Field(None, gt=0, le=7 * 86400)
    """Default: 3600 for a command, and 10 for a webhook."""
    only_if_changed: bool = False
    """Skips it after a load that inserted, updated and deleted no row."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KEYS_OF) != 1:
            raise ValueError('needs exactly one of "webhook", "command" and "task"')
        for key in sorted(self.model_fields_set - {self.kind, "only_if_changed", *_KEYS_OF[self.kind]}):
            raise ValueError(f'a {self.kind} takes no "{type(self).model_fields[key].alias}"')
        if self.command and not self.command[0]:
            raise ValueError("the command should start with the name of a program")
        if self.task and self.queue in (None, WORKERS_QUEUE):
            raise ValueError(OWN_QUEUE_REFUSAL)
        return self

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _KEYS_OF if getattr(self, kind) is not None)

    @property
    def timeout(self) -> float:
        return self.timeout_seconds or (_COMMAND_SECONDS if self.command else _WEBHOOK_SECONDS)

    @property
    def digest(self) -> str:
        """Tells one hook from another in the ledger, wherever it stands in the list."""
        identity = [self.webhook, self.command, self.cwd, self.env, self.task, self.queue]
        return hashlib.sha256(codec.dumps(identity).encode()).hexdigest()[:16]

    def lacks(self, folder: Path) -> Iterator[str]:
        """Says what this machine lacks to run it, which would otherwise show only after a load."""
        if unset := unset_variables(self.model_dump_json()):
            yield from (f"{name} is not in the environment" for name in unset)
        elif self.command and "PATH" not in self.env:
            try:
                program, cwd = (expanded(text, "the command", folder) for text in (self.command[0], self.cwd or "."))
            except ConfigError as error:
                yield str(error).rstrip(".")
                return
            if not (folder / cwd).is_dir():
                yield f'its cwd "{cwd}" is not a folder'
            elif not shutil.which(folder / cwd / program if "/" in program else program):
                yield f'the program "{program}" was not found'


Hooks = Annotated[list[HookConfig], Field(description="What to call or run, in order, after a load has committed.")]
