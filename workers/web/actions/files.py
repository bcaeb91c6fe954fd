"""The buttons of a file. Each does what the subcommand of `tablesync files` does."""

from flask import request

from pipelines.common.names import command
from pipelines.config.config import Config
from pipelines.errors import SyncError, UsageError
from pipelines.ledger.files import SET_ASIDE, File, FileStatus
from pipelines.operations.register import maintenance
from pipelines.operations.register.lookup import find_file
from pipelines.operations.request import Request
from workers.web.actions.common import Action, Question, start


def _process_of(config: Config, file_id: str) -> str:
    return find_file(config, file_id)[1].process


def _file_to(verb: str, config: Config, file_id: str) -> File:
    """The page with the button may be older than the file's status."""
    _, file = find_file(config, file_id)
    if verb not in maintenance.commands_for(file):
        state = f"is {file.status}" if file.area else "is gone"
        raise UsageError(f"{file.label} {state}, so there is nothing to {verb}.")
    return file


def _retry(config: Config, file_id: str, *, force: bool = False) -> str:
    file = _file_to("retry", config, file_id)
    feed = config.entry_for(file.process, "ingest")
    if not maintenance.requeue(config, file).area:
        raise SyncError(f"{file.label} is missing from the failed area, so it counts as gone. Have it sent again.")
    return f"{file.name} is tried again. {start(config, Request(feed, force=force))}"


def _ask_force(config: Config, file_id: str) -> Question:
    file = _file_to("retry", config, file_id)
    effects = [
        "It is loaded without the checks that keep an old or repeated file out. It may undo or double newer rows.",
        f"The same goes for any other file of {file.process} that waits.",
    ]
    commands = f"{command('files retry', file.id)} && {command('ingest', file.process, '--force')}"
    return Question(f"Load {file.name} all the same?", effects, commands, "Load it")


def _ask_skip(config: Config, file_id: str) -> Question:
    file = _file_to("skip", config, file_id)
    effects = [f"{file.label} goes to the trash, and {file.process} never loads its rows."]
    return Question(f"Skip {file.name}?", effects, command("files skip", file.id), "Skip it")


def _skip(config: Config, file_id: str) -> str:
    return f"{maintenance.skip(config, _file_to('skip', config, file_id)).name} is skipped."


def _with_correction(config: Config, file_id: str) -> tuple[File, File]:
    file, correction_id = _file_to("supersede", config, file_id), request.form.get("by", "")
    if not correction_id.isalnum():
        raise UsageError(f"Choose the loaded file that corrects {file.name}.")
    return file, find_file(config, correction_id)[1]


def _ask_supersede(config: Config, file_id: str) -> Question:
    file, correction = _with_correction(config, file_id)
    maintenance.require_correction(file, correction)
    effects = [
        f"{file.label} goes to the trash, and is never loaded.",
        f"Any row of it that {correction.label} lacks stays out of the table.",
    ]
    same = command("files supersede", file.id, f"--by {correction.id}")
    return Question(f"Is {correction.name} the correction of {file.name}?", effects, same, "Supersede it")


def _supersede(config: Config, file_id: str) -> str:
    file, correction = _with_correction(config, file_id)
    maintenance.supersede(config, file, correction)
    return f"{file.name} is superseded by {correction.name}."


def _restore(config: Config, file_id: str) -> str:
    return f"{maintenance.restore(config, _file_to('restore', config, file_id)).name} is back in the data area."


def _ask_purge(config: Config, file_id: str) -> Question:
    file = _file_to("purge", config, file_id)
    if file.status == FileStatus.REPLACED:
        left = "The rows that the archive lost are then gone."
    elif file.status in SET_ASIDE:
        left = "It has no copy in the archive, and cannot be loaded afterwards."
    else:
        left = "Only its Parquet copy is left. If that is missing or changed, nothing is deleted."
    same = command("files purge", file.id, "--set-aside" if file.status in SET_ASIDE else "")
    return Question(f"Purge {file.name}?", [f"{file.label} is deleted for good.", left], same, "Purge it")


def _purge(config: Config, file_id: str) -> str:
    return f"{maintenance.purge(config, _file_to('purge', config, file_id)).name} is purged."


ACTIONS = {
    "retry_file": Action(_retry, pipeline_of=_process_of),
    "force_file": Action(lambda config, file_id: _retry(config, file_id, force=True), _ask_force, _process_of),
    "skip_file": Action(_skip, _ask_skip, _process_of),
    "supersede_file": Action(_supersede, _ask_supersede, _process_of),
    "restore_file": Action(_restore, pipeline_of=_process_of),
    "purge_file": Action(_purge, _ask_purge, _process_of),
}
