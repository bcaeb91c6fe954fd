"""Time limits, interruptions, shared connections, snapshots, and which failures are tried again."""

from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime

import oracledb
import pytest

from pipelines.common.codec import decode
from pipelines.common.sql_lexer import Sql
from pipelines.config.parameters import Window
from pipelines.engines.oracle.errors import translate
from pipelines.engines.source import ReadRequest
from pipelines.errors import SnapshotLostError, SyncError, TransientError
from pipelines.operations.sync.scope import Scope
from tests.contract.sourcing import engine_of, fill, ids, opened
from tests.support.oracle_flashback import flashback

pytest_plugins = ["tests.support.oracle_fixtures"]


def read(project):
    with opened(project) as source:
        return sum(map(len, source.batches(source.columns(), None, 10)))


def test_readers_share_a_connection_until_it_is_interrupted_or_cut(from_oracle, oracle, oracle_calls):
    def connections():
        return len({id(call.connection) for call in oracle_calls})

    fill(oracle, "integer", range(3))
    engine = engine_of(from_oracle)
    with engine.reader(ReadRequest(Sql("SELECT * FROM orders", engine.syntax))) as earlier:
        earlier.describe()
    with opened(from_oracle) as source, closing(source.batches(source.columns(), None, 1)) as batches:
        # This comes too late, and must not reach the connection's next reader.
        earlier.interrupt()
        next(batches)
        source.interrupt()
        with pytest.raises(SyncError, match="the query was stopped"):
            next(batches)
    assert connections() == 1
    assert (read(from_oracle), read(from_oracle), connections()) == (3, 3, 2)
    oracle.server.end_sessions(oracle.name)
    assert (read(from_oracle), connections()) == (3, 3)


def test_the_plan_and_every_chunk_ask_for_the_same_snapshot(from_oracle, oracle, oracle_calls):
    fill(oracle, "integer", range(4))
    from_oracle.pipeline(chunking={"rows": 2, "snapshot": True})
    assert f"needs GRANT EXECUTE ON SYS.DBMS_FLASHBACK TO {oracle.name}" in from_oracle.failure()

    with flashback(oracle):
        oracle_calls.clear()
        assert from_oracle.sync().chunks == 2
    assert ids(from_oracle) == [1, 2, 3, 4]
    read_at, moments = oracle_calls.change_numbers()
    assert read_at == [9007199254740993] * 3
    assert set(moments.values()) == {None}


def test_a_database_link_is_named_as_outside_the_snapshot(from_oracle):
    with opened(from_oracle, "SELECT 'a@b' FROM orders o, items@far.example i WHERE o.id = 1") as source:
        assert source.outside_snapshot() == ["the database link of items"]


def test_an_older_plan_has_no_snapshot():
    stored = asdict(Scope(datetime.now(UTC), "UTC", Window(None, None), {}, True, "7"))
    del stored["snapshot"]
    assert decode(Scope, stored).snapshot is None


@pytest.mark.parametrize(
    ("text", "passes", "advice"),
    [
        ("ORA-03113: end-of-file on communication channel", True, ""),
        ("DPY-4011: the database or network closed the connection", True, ""),
        ("ORA-01033: ORACLE initialization or shutdown in progress", True, ""),
        ("ORA-02068: following severe error from JDE\nORA-03135: connection lost contact", True, ""),
        ("DPY-6005: cannot connect to database.\nDPY-6001: Service is not registered", True, ""),
        ("DPY-6005: cannot connect to database.\nDPY-6003: SID is not registered", False, ""),
        ("DPY-6005: cannot connect to database.\n[SSL: CERTIFICATE_VERIFY_FAILED] self-signed", False, ""),
        ("ORA-01017: invalid credential\nHelp: https://example.org/ora-01017/", False, "credential."),
        ("ORA-28000: The account is locked", False, ""),
        ('ORA-00904: "ORA-03113": invalid identifier', False, ""),
        ("ORA-01555: snapshot too old", False, "Lower chunking.rows, or ask for more UNDO_RETENTION."),
        ("DPY-3001: Native Network Encryption is only supported in thick mode", False, "Instant Client."),
        ("DPY-3012: national character set id 871 is not supported in thin mode", False, "Instant Client."),
    ],
)
def test_the_code_tells_a_failure_that_may_pass_from_a_final_one(text, passes, advice):
    error = translate(oracledb.DatabaseError(text), "erp")
    assert isinstance(error, TransientError) is passes
    assert str(error).startswith(f"erp: {text[:9]}")
    assert str(error).endswith(advice)


@pytest.mark.parametrize("code", ["ORA-01555", "ORA-08181", "ORA-01466", "ORA-08103"])
def test_a_snapshot_that_is_gone_is_reported_as_lost(code):
    refusal = oracledb.DatabaseError(f"{code}: too old")
    error = translate(refusal, "erp", at_snapshot=True)
    assert isinstance(error, SnapshotLostError)
    assert ("UNDO_RETENTION" in str(error)) is (code in ("ORA-01555", "ORA-08181"))
    assert not isinstance(translate(refusal, "erp"), SnapshotLostError)
