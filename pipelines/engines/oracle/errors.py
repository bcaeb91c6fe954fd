"""Turns the driver's errors into SyncErrors. Their codes tell whether a retry can help."""

import re
import ssl

import oracledb

from pipelines.common.redaction import redact
from pipelines.engines.errors import LONGEST_MESSAGE
from pipelines.errors import SnapshotLostError, SyncError, TransientError

# The thin driver lets the errors of its socket and of its text decoding through as they are.
DRIVER_ERRORS = (oracledb.Error, OSError, UnicodeError)

_BUSY = {18, 20, 51, 54, 60, 2049, 2391, 4020, 4021, 4031, 12516, 12518, 12519, 12520}
_STARTING_OR_STOPPING = {1033, 1034, 1089, 1090, 1092, 1109, 12514, 12521, 12526, 12527, 12528, 12757, 27101}
_SESSION_ENDED = {28, 1012, 2396, 3113, 3114, 3135, 25402, 25408}
_NETWORK_FAILED = {12152, 12170, 12537, 12541, 12543, 12547, 12560, 12570, 12571}
_TABLE_CHANGED = {1466, 4068, 8103}
_TRANSIENT_NUMBERS = _BUSY | _STARTING_OR_STOPPING | _SESSION_ENDED | _NETWORK_FAILED | _TABLE_CHANGED
_TRANSIENT = {f"ORA-{number:05}" for number in _TRANSIENT_NUMBERS}
_TRANSIENT |= {"DPY-1001", "DPY-4011", "DPY-4033", "DPY-6001", "DPY-6005", "DPI-1010", "DPI-1080"}
# "Cannot connect" also wraps errors that no retry can fix: a wrong SID, wallet or certificate.
_PERMANENT = re.compile(r"DPY-(2018|4026|6002|6003|6006|6008)|CERTIFICATE_|UNKNOWN_CA|PEM lib")
_UNDO_GONE = {"ORA-01555", "ORA-08180", "ORA-08181"}
_TABLE_GONE = {"ORA-01410", "ORA-01466", "ORA-08103", "ORA-08176"}
_NEEDS_THICK = "Add thick=true to the URL, and install Oracle Instant Client."
_ADVICE = {
    "ORA-01555": "Oracle no longer has the rows as they were. Lower chunking.rows, or ask for more UNDO_RETENTION.",
    **dict.fromkeys(("DPY-3001", "DPY-3010", "DPY-3012", "DPY-3015"), _NEEDS_THICK),
    "DPY-2017": "All thick Oracle connections of a config need the same lib_dir and config_dir.",
    "DPY-2019": "A process has one mode, so give every Oracle connection of the config thick=true.",
    "DPY-4042": "The value does not fit the type that its column declares. In the query, CAST the column AS NUMBER.",
    "DPY-4027": "A host with no service_name is a TNS alias. Add service_name, or config_dir for tnsnames.ora.",
    "DPI-1047": "Install Oracle Instant Client, and put its folder on the system's library path.",
}
_SNAPSHOT_GONE = (
    "Oracle no longer has the rows as they were at this run's snapshot. Ask for an UNDO_RETENTION longer than a run."
)
_CHANGED_SINCE_SNAPSHOT = "A table was altered or truncated after this run's snapshot, or seconds before it."


def codes_of(error: Exception) -> list[str]:
    """Lists every code in the message, since the cause may follow a general one, as it does over a database link."""
    return re.findall(r"\b(?:ORA|DPY|DPI|PLS)-\d{4,5}(?=:)", str(error))


def message_of(error: Exception) -> str:
    text = redact(re.sub(r"(?m)^Help: \S+$| \(CONNECTION_ID=\S+\)(?=\.)", "", str(error)))
    return " ".join(text.split())[:LONGEST_MESSAGE].rstrip(".") + "."


def translate(error: Exception, connection: str, *, at_snapshot: bool = False) -> SyncError:
    message, codes = f"{connection}: {message_of(error)}", codes_of(error)
    if at_snapshot and _UNDO_GONE.intersection(codes):
        return SnapshotLostError(f"{message} {_SNAPSHOT_GONE}")
    if at_snapshot and _TABLE_GONE.intersection(codes):
        return SnapshotLostError(f"{message} {_CHANGED_SINCE_SNAPSHOT}")
    if advice := next((_ADVICE[code] for code in codes if code in _ADVICE), None):
        return SyncError(f"{message} {advice}")
    if isinstance(error, UnicodeError):
        return SyncError(f"{message} A text value is not valid in its character set.")
    is_lost = isinstance(error, OSError) and not isinstance(error, ssl.SSLError | FileNotFoundError | PermissionError)
    if (is_lost or _TRANSIENT.intersection(codes)) and not _PERMANENT.search(str(error)):
        return TransientError(message)
    return SyncError(message)
