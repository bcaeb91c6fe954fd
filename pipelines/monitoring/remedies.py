"""Says what to do about a problem, in words and as data. A remedy is never a run that the config would refuse."""

import shlex

from pipelines.common.names import command
from pipelines.config import verify_settings
from pipelines.config.config import Config
from pipelines.config.models import PipelineConfig
from pipelines.config.modes import CheckMode, SyncMode
from pipelines.ledger.runs import Run, Status
from pipelines.monitoring.problems import Evidence, EvidenceKind, Problem, ProblemKind, Remedy, RemedyKind
from pipelines.monitoring.reports import found_damage, summary
from pipelines.operations.sync.completeness import mass_rewrites_rows
from pipelines.operations.verify.findings import findings_of


def _pipelines_of(config: Config, name: str) -> list[PipelineConfig]:
    return [config.pipelines[one] for one in config.members_of(name) or [name] if one in config.pipelines]


def required_parameters(config: Config, name: str) -> list[str]:
    """Gives the parameters that only the command line can pass to a run of this entry."""
    pipelines = _pipelines_of(config, name)
    declared = [parameter for pipeline in pipelines for parameter in pipeline.source.parameters.values()]
    return sorted({one.name.lstrip(":@") for one in declared if one.source == "runtime" and one.value is None})


def run_command(config: Config, verb: str, name: str, options: str = "") -> str:
    parameters = [f"--param {shlex.quote(f'{one}=VALUE')}" for one in required_parameters(config, name)]
    return command(verb, name, " ".join([options, *parameters]).strip())


def new_run(config: Config, kind: RemedyKind, name: str) -> tuple[Remedy, ...]:
    """Gives no remedy if the run needs a parameter."""
    return () if required_parameters(config, name) else (Remedy(kind, name),)


def can_repair(config: Config, name: str) -> bool:
    pipelines = _pipelines_of(config, name)
    return any(not verify_settings.refusal(pipeline, CheckMode.REPAIR) for pipeline in pipelines)


def retry_command(run: Run) -> str:
    return command("retry", run.pipeline, f"--run {run.id}")


def evidence_of_failure(run: Run) -> tuple[Evidence, ...]:
    found = [Evidence(EvidenceKind.RUN, run.id)]
    if broken := [one for one in (*run.members, run) if not all(check["passed"] for check in one.checks)]:
        found.append(Evidence(EvidenceKind.CHECKS, broken[0].id))
    if any(one.rows_rejected for one in run.table_runs):
        found.append(Evidence(EvidenceKind.REJECTS_OF_RUN, run.id))
    if any(one.schema_changes for one in run.table_runs):
        found.append(Evidence(EvidenceKind.SCHEMA_CHANGES, run.pipeline))
    return tuple(found)


def problem_of_check(config: Config, run: Run) -> Problem:
    """Takes a verify, repair or deletes run that failed or found damage."""
    message = (run.error or summary(run)).removeprefix(f"{run.pipeline}: ")
    if run.status == Status.FAILED:
        kind, evidence = ProblemKind.UNCHECKED, evidence_of_failure(run)
        advice, remedies = _check_again(config, run)
    else:
        kind, evidence = ProblemKind.DIFFERS, (Evidence(EvidenceKind.DIFFERENCES, run.id),)
        message, found = f"Its last {message}", findings_of(run)
        if found and run.mode == CheckMode.VERIFY and found.pending:
            message += f" The next sync brings {found.pending:,} of these {found.total:,} differences."
        advice, remedies = fix_for_differences(config, run)
    return Problem(kind, message, advice, run.is_group, evidence, remedies)


def _check_again(config: Config, run: Run) -> tuple[str, tuple[Remedy, ...]]:
    if run.mode == CheckMode.VERIFY and (remedies := new_run(config, RemedyKind.VERIFY, run.pipeline)):
        return f"Fix the cause, then run `{command('verify', run.pipeline)}`.", remedies
    return f"Fix the cause, then run `{retry_command(run)}`.", (Remedy(RemedyKind.RETRY_RUN, run.id),)


def fix_for_differences(config: Config, run: Run) -> tuple[str, tuple[Remedy, ...]]:
    """Gives the advice and the remedies. A repair goes by key, so a table without one is loaded again."""
    name = run.pipeline
    damaged = [
        config.pipelines[one.pipeline]
        for one in run.table_runs
        if one.pipeline in config.pipelines and found_damage(one)
    ]
    if not any(verify_settings.refusal(pipeline, CheckMode.REPAIR) for pipeline in damaged):
        lead_in = "Fix what kept its rows different, then run" if run.mode == CheckMode.REPAIR else "To fix them, run"
        repair = run_command(config, "verify", name, "--repair")
        return f"{lead_in} `{repair}`.", new_run(config, RemedyKind.REPAIR, name)
    full_load = run_command(config, "sync", name, f"--mode {SyncMode.MASS}")
    if all(map(mass_rewrites_rows, damaged)):
        return f"A repair needs a key, so run `{full_load}`.", new_run(config, RemedyKind.FULL_LOAD, name)
    return f"A repair needs a key, and a full load appends. Empty the table, then run `{full_load}`.", ()
