"""Sends one alert by webhook or email when a table becomes unhealthy or recovers, or its source's columns change.

A slot in a source has alerts of its own, since it needs attention while its table is paused, and once that is gone.
Whichever process notices it first sends the alert.
"""

import logging
import smtplib
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pipelines.common.redaction import is_loopback, redact
from pipelines.config.alerts import AlertsConfig, EmailConfig
from pipelines.config.config import Config
from pipelines.config.routes import channels_of
from pipelines.config.variables import expanded, expanded_address
from pipelines.errors import SyncError
from pipelines.ledger import Ledger, ledger_for
from pipelines.ledger.pipeline_state import schema_subject
from pipelines.monitoring.health import TableHealth, table_health
from pipelines.monitoring.logs import SLOT_SUBJECT, LogHealth, former_ledgers, health_of
from pipelines.monitoring.problems import HEALTHY, Problem, ProblemKind
from pipelines.monitoring.reports import by_ledger
from pipelines.monitoring.status import whole_groups
from pipelines.operations.logs import slots_in

_TIMEOUT_SECONDS = 10
# How long a process has to send an alert that it has claimed. After that, the alert is tried again.
_CLAIM_LEASE = timedelta(seconds=30)
# These kinds raise an alert. Each has the words that follow a table's name in the headline.
_ALERTED: dict[str, str] = {
    ProblemKind.FAILING: "is failing",
    ProblemKind.STALE: "is stale",
    ProblemKind.STALLED: "is stalled",
    ProblemKind.INCOMPLETE: "is incomplete",
    ProblemKind.DIFFERS: "differs from its source",
    ProblemKind.UNCHECKED: "could not be checked",
    ProblemKind.HOOK: "has a failed hook",
}

# Stores the state under a name, and gives the one that it replaces.
Swap = Callable[[str, str], str | None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Alert:
    subject: str
    state: str
    previous: str
    details: list[str]
    # With these, the alert is about the source's columns, and the table's state has not changed.
    schema_changes: Sequence[dict[str, Any]] = ()
    # With this, the subject is a slot, and this is the pipeline or group that it is for.
    slot_of: str | None = None
    tags: Sequence[str] = ()
    owner: str | None = None

    def about(self, config: Config, name: str) -> "Alert":
        """Adds the entry's tags and owner. A slot's pipeline may have left the config."""
        entry = config.entries.get(name)
        return replace(self, tags=entry.tags, owner=entry.owner) if entry else self

    @property
    def headline(self) -> str:
        phrases = [_ALERTED.get(kind, f"is {kind}") for kind in self.state.split(" and ")]
        change = "has recovered" if self.state == HEALTHY else " and ".join(phrases).replace(" and is ", " and ")
        if self.schema_changes:
            change = "has a source whose columns changed"
        if self.slot_of:
            change = f"of {self.slot_of}" + (" has recovered" if self.state == HEALTHY else f": {self.state}")
        # An email's subject must be one line.
        return " ".join(f"tablesync: {self.subject} {change}".split())

    def text(self, config: AlertsConfig) -> str:
        labels = {"Owner": self.owner, "Tags": ", ".join(self.tags)}
        lines = [f"{self.headline}.", *self.details, *(f"{key}: {value}" for key, value in labels.items() if value)]
        return redact("\n".join([*lines, *filter(None, [config.dashboard_url])]))


def send(config: AlertsConfig, channel: str, alert: Alert, folder: Path) -> None:
    """Raises SyncError if the alert may not have arrived."""
    place, target = config.channels[channel]
    if isinstance(target, str):
        _post(config, target, place, alert, folder)
    else:
        try:
            _mail(target, alert.headline, alert.text(config), folder)
        except (OSError, ValueError) as error:
            raise SyncError(redact(f"The email was not sent: {error}")) from None


def _post(config: AlertsConfig, webhook: str, place: str, alert: Alert, folder: Path) -> None:
    from pipelines.files.webhook import post_json

    # Chat services read <...> as a link or a mention, and an error may quote a source's value.
    text = alert.text(config).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = {
        "text": text,
        "table": alert.subject,
        "state": alert.state,
        "previous": alert.previous,
        "at": datetime.now(UTC).isoformat(),
        "details": list(map(redact, alert.details)),
        "tags": list(alert.tags),
        "owner": alert.owner,
        **({"schemaChanges": list(alert.schema_changes)} if alert.schema_changes else {}),
        **({"slotOf": alert.slot_of} if alert.slot_of else {}),
    }
    post_json(expanded_address(webhook, place, folder), body, _TIMEOUT_SECONDS)


def _mail(config: EmailConfig, subject: str, text: str, folder: Path) -> None:
    url = urlsplit(expanded_address(config.url, "alerts.email.url", folder))
    message = EmailMessage()
    headers = {"From": config.sender, "To": ", ".join(config.to), "Subject": subject, "Date": formatdate()}
    headers["Message-ID"] = make_msgid(domain=config.sender.rpartition("@")[2])
    for name, value in headers.items():
        message[name] = value
    message.set_content(text)
    host, tls = str(url.hostname), ssl.create_default_context()
    if url.scheme == "smtps":
        server: smtplib.SMTP = smtplib.SMTP_SSL(host, url.port or 465, timeout=_TIMEOUT_SECONDS, context=tls)
    else:
        server = smtplib.SMTP(host, url.port or 25, timeout=_TIMEOUT_SECONDS)
    with server:
        if url.username:
            server.ehlo_or_helo_if_needed()
            # A password never crosses a network in the clear. A server on this machine may want TLS first too.
            if url.scheme != "smtps" and not (is_loopback(host) and server.has_extn("auth")):
                server.starttls(context=tls)
            password = config.password and expanded(config.password, "alerts.email.password", folder, secret=True)
            server.login(unquote(url.username), password or unquote(url.password or ""))
        server.send_message(message)


def send_alerts(config: Config, swap: Swap | None = None, pipelines: list[str] | None = None) -> None:
    """An unreachable ledger cannot record its own alert, so that alert is sent only if `swap` is given."""
    if not config.alerts.channels:
        return
    checked = None if pipelines is None else whole_groups(config, pipelines)
    health = {table.status.pipeline: table for table in table_health(config, checked)}
    for connection, names in by_ledger(config, list(health)).items():
        tables = [health[name] for name in names]
        ledger_error = tables[0].status.error
        routed = {name: channels_of(config, name) for name in names}
        concerned = set(config.alerts.default_channels).union(*routed.values())
        for channel in config.alerts.channels:
            try:
                # A channel that was told of an outage gets the recovery, even if its routes have changed since.
                if swap and (channel in concerned or not ledger_error):
                    _alert_on_ledger(config, connection, channel, ledger_error, swap)
                if not ledger_error:
                    _alert_on_tables(config, connection, channel, tables, routed)
            except SyncError as error:
                log.warning("An alert will be tried again: %s", error)
        if not ledger_error:
            _alert_on_slots(config, ledger_for(config, connection))
    for ledger in former_ledgers(config) if pipelines is None else ():
        _alert_on_slots(config, ledger)


def _alert_on_slots(config: Config, ledger: Ledger) -> None:
    for channel in config.alerts.channels:
        try:
            for subject, due in (_slot_alerts(config, ledger, channel) if ledger.exists() else {}).items():
                with ledger.transaction() as tx:
                    if not tx.ledger.alerts.claim(subject, channel, due.previous, _CLAIM_LEASE):
                        continue
                # Check again, since another process may have reported a newer state than the one that was read here.
                if alert := _slot_alerts(config, ledger, channel).get(subject):
                    send(config.alerts, channel, alert, config.folder)
                with ledger.transaction() as tx:
                    tx.ledger.alerts.record_sent(subject, channel, alert.state if alert else due.previous)
        except SyncError as error:
            log.warning("An alert will be tried again: %s", error)


def _slot_alerts(config: Config, ledger: Ledger, channel: str) -> dict[str, Alert]:
    """Gives the alerts that are due, by subject."""
    with ledger.reading() as tx:
        last_sent = {
            key: state for key, state in tx.ledger.alerts.last_sent(channel).items() if key.startswith(SLOT_SUBJECT)
        }
    slots = slots_in(config, ledger)
    of_others = {SLOT_SUBJECT + slot.name for slot in slots if slot.is_of_another_config}
    alerts = {
        subject: Alert(subject.removeprefix(SLOT_SUBJECT), HEALTHY, previous, ["The slot is gone."])
        for subject, previous in last_sent.items()
        if subject not in of_others
    }
    for health in health_of(config, ledger, slots):
        slot, problems = health.slot, _alerted_of_slot(health)
        state = " and ".join(dict.fromkeys(problem.kind for problem in problems)) or HEALTHY
        previous, details = last_sent.get(SLOT_SUBJECT + slot.name, HEALTHY), [problem.text for problem in problems]
        if previous != HEALTHY or channel in _channels_of_slot(config, slot.owner):
            alert = Alert(slot.name, state, previous, details, slot_of=slot.owner)
            alerts[SLOT_SUBJECT + slot.name] = alert.about(config, slot.owner)
    return {subject: alert for subject, alert in alerts.items() if alert.state != alert.previous}


def _channels_of_slot(config: Config, name: str) -> set[str]:
    """A slot can fill its source's disk, so somebody is told even if no route takes its pipeline."""
    routed = channels_of(config, name) if name in config.entries else set(config.alerts.default_channels)
    return routed or set(config.alerts.channels)


def _alerted_of_slot(health: LogHealth) -> list[Problem]:
    """A source that restarts is no reason to call anybody, but one that stays silent may be filling its disk."""
    return [one for one in health.problems if one.kind is not ProblemKind.LOG_UNMEASURED or health.is_long_unmeasured]


def _alert_on_ledger(config: Config, connection: str, channel: str, error: str | None, swap: Swap) -> None:
    state = ProblemKind.UNREACHABLE if error else HEALTHY
    previous = swap(f"{channel}:{connection}", state) or HEALTHY
    try:
        if state != previous:
            alert = Alert(config.label(connection), state, previous, [error] if error else [])
            send(config.alerts, channel, alert, config.folder)
    except SyncError:
        swap(f"{channel}:{connection}", previous)
        raise


def _alert_on_tables(
    config: Config, connection: str, channel: str, tables: Sequence[TableHealth], routed: Mapping[str, set[str]]
) -> None:
    ledger = ledger_for(config, connection)
    if not ledger.exists():
        return
    with ledger.reading() as tx:
        last_sent = tx.ledger.alerts.last_sent(channel)
    for table in tables:
        name, key = table.status.pipeline, table.status.pipeline_state.key
        previous = last_sent.get(key, HEALTHY)
        if channel in routed[name]:
            _alert_on_schema(config, ledger, channel, table, last_sent)
        elif previous == HEALTHY:
            # Otherwise its route changed while an alert was open, and this channel is still owed the recovery.
            continue
        # A paused or disabled table is never stale, which must not be reported as a recovery.
        if table.status.is_stopped or _state(table, previous) == previous:
            continue
        with ledger.transaction() as tx:
            if not tx.ledger.alerts.claim(key, channel, previous, _CLAIM_LEASE):
                continue
        # Check again, since another process may have reported a newer state than the one that was read here.
        [health] = table_health(config, [name])
        state = previous if health.status.error else _state(health, previous)
        if state != previous:
            details = [problem.text for problem in _alerted(health, previous)]
            send(config.alerts, channel, Alert(name, state, previous, details).about(config, name), config.folder)
        with ledger.transaction() as tx:
            tx.ledger.alerts.record_sent(key, channel, state)


def _alert_on_schema(
    config: Config, ledger: Ledger, channel: str, table: TableHealth, last_sent: Mapping[str, str]
) -> None:
    subject = schema_subject(table.status.pipeline_state)
    previous = last_sent.get(subject, "0")
    reports = [report for report in table.status.schema_reports if report["number"] > int(previous)]
    if not reports:
        return
    with ledger.transaction() as tx:
        if not tx.ledger.alerts.claim(subject, channel, previous, _CLAIM_LEASE):
            return
    changes = [change for report in reports for change in report["changes"]]
    details = [*(change["message"] for change in changes), *(note for report in reports for note in report["notes"])]
    state = _state(table, last_sent.get(table.status.pipeline_state.key, HEALTHY))
    name = table.status.pipeline
    send(config.alerts, channel, Alert(name, state, state, details, changes).about(config, name), config.folder)
    with ledger.transaction() as tx:
        tx.ledger.alerts.record_sent(subject, channel, str(reports[-1]["number"]))


def _alerted(health: TableHealth, previous: str) -> list[Problem]:
    """An inherited problem raises no alert, but it holds back the recovery from one that was reported."""
    reported = previous.split(" and ")
    return [one for one in health.problems if one.kind in _ALERTED and (not one.inherited or one.kind in reported)]


def _state(health: TableHealth, previous: str) -> str:
    kinds = {problem.kind for problem in _alerted(health, previous)}
    return " and ".join(kind for kind in _ALERTED if kind in kinds) or HEALTHY
