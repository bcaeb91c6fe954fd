"""Measures how far a standby is behind its primary. Each answer errs towards too much, which only widens a window."""

import logging
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from pipelines.engines.activity import RunQuery
from pipelines.engines.errors import if_possible

log = logging.getLogger(__name__)

NO_LAG = timedelta()
# This is assumed for a standby whose lag the login may not see.
ASSUMED_LAG = timedelta(days=1)
# This stands for a standby that stopped at an unknown time. It is so long that no watermark moves forward.
UNBOUNDED_LAG = timedelta(days=3650)


_POSTGRESQL_ROLE = "SELECT CAST(pg_is_in_recovery() AS integer)"
# Aurora's readers share their writer's storage, and refuse the functions that report on replay.
_POSTGRESQL_AURORA = "SELECT 1 WHERE to_regproc('aurora_version') IS NOT NULL"
# Only what was replayed counts. A receiver that looks up to date may be cut off, or may follow another standby that is
# behind. The checkpoint stands in where no commit has been replayed since the standby started.
_POSTGRESQL_AGE = """
SELECT CAST(extract(epoch FROM clock_timestamp() - greatest(pg_last_xact_replay_timestamp(), checkpoint_time)) AS text)
FROM pg_control_checkpoint()
"""

# A database that its owner made read-only is no standby. A secondary is read-only without that setting.
_MSSQL_ROLE = """
SELECT is_in_standby, CAST(SERVERPROPERTY('EngineEdition') AS int) FROM sys.databases
WHERE name = DB_NAME() AND CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = N'READ_ONLY'
  AND (is_in_standby = 1 OR replica_id IS NOT NULL OR is_read_only = 0) AND source_database_id IS NULL
"""
_AZURE_SQL_DATABASE = 5
_MSSQL_LAST_COMMIT = "SELECT GETDATE(), MIN(last_commit_time) FROM {} WHERE is_local = 1 AND database_id = DB_ID()"
_MSSQL_LAST_RESTORE = """
SELECT GETDATE(), MAX(b.backup_start_date) FROM msdb.dbo.restorehistory r
JOIN msdb.dbo.backupset b ON b.backup_set_id = r.backup_set_id WHERE r.destination_database_name = DB_NAME()
"""

_ORACLE_ROLE = "SELECT SYS_CONTEXT('USERENV', 'DATABASE_ROLE') FROM DUAL"
# The lag was true when the standby last heard from its primary, so the time since then is added.
_ORACLE_LAG = """
SELECT value, ROUND((SYSDATE - TO_DATE(datum_time, 'MM/DD/YYYY HH24:MI:SS')) * 86400)
FROM v$dataguard_stats WHERE name = 'apply lag'
"""
# Seconds are the finest that MySQL and Oracle report.
_ROUNDING = timedelta(seconds=1)


def hidden_lag(label: str, remedy: str) -> timedelta:
    log.warning(
        "%s is a standby whose lag this login cannot see, so the watermark is kept one day back. %s", label, remedy
    )
    return ASSUMED_LAG


def _stopped_lag(label: str) -> timedelta:
    log.warning("%s is a standby whose replication has stopped, so the watermark stays until it runs again.", label)
    return UNBOUNDED_LAG


def postgresql_lag(run: RunQuery) -> timedelta:
    if not run(_POSTGRESQL_ROLE)[0][0] or run(_POSTGRESQL_AURORA):
        return NO_LAG
    return max(timedelta(seconds=float(run(_POSTGRESQL_AGE)[0][0])), NO_LAG)


def mysql_lag(label: str, channels: Sequence[Mapping[str, str | None]], link_timeout: timedelta) -> timedelta:
    """Takes the rows of SHOW REPLICA STATUS. A replica reports no lag for `link_timeout` after its link dies."""
    lag = NO_LAG
    for channel in channels:
        behind = channel.get("Seconds_Behind_Source") or channel.get("Seconds_Behind_Master")
        is_receiving = (channel.get("Replica_IO_Running") or channel.get("Slave_IO_Running")) == "Yes"
        if behind is None or not is_receiving:
            return _stopped_lag(label)
        seconds = max(int(behind), int(channel.get("SQL_Delay") or 0))
        lag = max(lag, timedelta(seconds=seconds) + link_timeout + _ROUNDING)
    return lag


def mssql_lag(label: str, run: RunQuery) -> timedelta:
    standby: Sequence[Any] = ()
    with if_possible():
        standby = run(_MSSQL_ROLE)
    if not standby:
        return NO_LAG
    is_log_shipped, edition = standby[0]
    if is_log_shipped:
        statement, privilege = _MSSQL_LAST_RESTORE, "SELECT on restorehistory and backupset in msdb"
    elif edition == _AZURE_SQL_DATABASE:
        statement, privilege = _MSSQL_LAST_COMMIT.format("sys.dm_database_replica_states"), "VIEW DATABASE STATE"
    else:
        statement, privilege = _MSSQL_LAST_COMMIT.format("sys.dm_hadr_database_replica_states"), "VIEW SERVER STATE"
    with if_possible():
        now, last = run(statement)[0]
        if last is not None:
            # Both are wall clocks, so a commit in the future shows the least by which the two disagree.
            lag: timedelta = abs(now - last)
            return lag
    return hidden_lag(label, f"Grant it {privilege}.")


def oracle_lag(label: str, run: RunQuery) -> timedelta:
    role = None
    with if_possible():
        role = run(_ORACLE_ROLE)[0][0]
    if "STANDBY" not in (role or ""):
        return NO_LAG
    with if_possible():
        for value, seconds_since_contact in run(_ORACLE_LAG):
            interval = re.match(r"\+?(\d+) (\d+):(\d+):(\d+)", value or "")
            if interval is None or seconds_since_contact is None:
                return _stopped_lag(label)
            days, hours, minutes, seconds = map(int, interval.groups())
            seconds += max(int(seconds_since_contact), 0)
            return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds) + _ROUNDING
    return hidden_lag(label, "Grant it SELECT on SYS.V_$DATAGUARD_STATS.")
