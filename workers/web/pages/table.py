"""The page of one pipeline or group."""

from flask import abort, g, render_template

from pipelines.common.names import listing
from pipelines.config.config import Config
from pipelines.config.modes import MODES
from pipelines.ledger.runs import HOOK, Run, Status
from pipelines.monitoring import reports
from pipelines.monitoring.health import table_health
from pipelines.monitoring.overview import in_load_order
from pipelines.monitoring.remedies import can_repair
from pipelines.runs.owners import ledger_of, owner_of
from tasks.sync import watched_config
from workers.web.pages.common import Page, query_argument, requested_page

_RUNS_PER_PAGE = 50
_REJECTS_SHOWN = 10
# The ledger stores each of these as a run that succeeded. Its findings tell them apart.
_ENDED_WELL = (Status.SUCCEEDED, reports.DIFFERS, reports.CHANGES_PENDING)
_RESULTS = (*_ENDED_WELL, Status.FAILED, Status.CANCELLED, Status.SKIPPED, Status.RUNNING)


def _choice(name: str, among: tuple[str, ...]) -> str | None:
    chosen = query_argument(name).lower()
    if chosen and chosen not in among:
        abort(400, f'{name} cannot be "{chosen}". Choose from {listing(among)}.')
    return chosen or None


def _page_of_runs(config: Config, name: str, mode: str | None, result: str | None) -> tuple[list[Run], Page]:
    ledger = ledger_of(config, name)
    if not ledger.exists():
        return [], Page(1, 0)
    with ledger.reading() as tx:
        owner, history = owner_of(config, tx.destination, name), tx.ledger.history
        if result in _ENDED_WELL:
            found = history.findings(owner, mode, Status.SUCCEEDED)
            ids = [one for one in found if reports.result_with(Status.SUCCEEDED, found[one]) == result]
            page = requested_page(len(ids), _RUNS_PER_PAGE)
            ids = ids[page.offset : page.end]
        else:
            page = requested_page(history.count(owner, mode, result), _RUNS_PER_PAGE)
            ids = history.ids(owner, mode, result, page.offset, page.size)
        return tx.ledger.runs.these(ids), page


def table() -> str:
    config = watched_config.current()
    name = config.entry(query_argument("name"))
    [health] = table_health(config, [name])
    status, command = health.status, config.entries[name].command
    modes = (*(MODES if command == "sync" else [command]), HOOK)
    mode, result = _choice("mode", modes), _choice("result", _RESULTS)
    runs, page = ([], Page(1, 0)) if status.error else _page_of_runs(config, name, mode, result)
    has_hooks = any(config.hooks_of(one) for one in (name, *config.members_of(name)))
    shows_rejects = status.open_rejects and g.user.is_operator
    return render_template(
        "table.html",
        name=name,
        health=health,
        members=in_load_order(config, health),
        entries=config.entries,
        runs=runs,
        page=page,
        filters={"result": (result, _RESULTS), "mode": (mode, modes)},
        hooks=config.hooks_of(name),
        hook_run=_last_hook_run(config, name) if has_hooks and not status.error else None,
        can_repair=can_repair(config, name),
        rejects=reports.open_rejects(config, name, _REJECTS_SHOWN) if shows_rejects else [],
    )


def _last_hook_run(config: Config, name: str) -> Run | None:
    """A member's hooks also run in its group's runs of hooks."""
    ledger = ledger_of(config, name)
    if not ledger.exists():
        return None
    with ledger.reading() as tx:
        owners = [owner_of(config, tx.destination, one) for one in filter(None, (name, config.group_of(name)))]
        ids = [one for owner in owners for one in tx.ledger.history.ids(owner, HOOK, None, 0, 1)]
        return next(iter(tx.ledger.runs.these(ids)), None)
