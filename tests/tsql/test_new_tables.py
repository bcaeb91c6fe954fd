"""What a table that tablesync creates on SQL Server is like."""

from dataclasses import replace

import pytest
from sqlalchemy.engine import make_url

from pipelines.config.models import DestinationConfig
from pipelines.destinations.ddl import create_or_extend
from pipelines.destinations.indexes import build_indexes
from pipelines.destinations.mapping import TableMapper
from pipelines.destinations.staging import StagingTable
from pipelines.engines.mssql import ENGINE, types
from pipelines.errors import SyncError
from pipelines.values.types import Column, parse_type
from tests.tsql.orders import STAGING, URL, session_on
from tests.tsql.parser import syntax_errors

COLUMNS = [
    Column("id", parse_type("varchar(9)"), nullable=False),
    Column("name", parse_type("text")),
    Column("note", parse_type("varchar(900)")),
    Column("day", parse_type("date")),
    Column("code", types.column_type("varchar", 5)),
    Column("page", types.column_type("xml")),
]


@pytest.fixture
def mapped(server, tmp_path):
    def new_table(answers=(), **options):
        engine = ENGINE("cache", make_url(URL), tmp_path, 30)
        session = session_on(server, engine, **dict(answers))
        config = DestinationConfig.model_validate({"table": "jde.New", "matchColumns": ["id"], **options})
        return session, TableMapper(session, engine, config, COLUMNS, False).mapping(never_null={"day"})

    return new_table


def test_indexed_text_fits_the_key_and_the_statements_parse(mapped, transcript):
    answers = {"fn_helpcollations": [("Greek_BIN2", 1253)], "filter_definition": []}
    indexes = ["name", ["day", "note", "name"], {"columns": ["code", "day"], "unique": True, "name": "by code"}]
    session, mapping = mapped(answers, indexes=indexes, collation="greek_bin2")
    table = mapping.table_to_create()
    create_or_extend(session, table, None)
    build_indexes(session, table, mapping, STAGING)

    assert list(map(session.dialect.definition, table.columns)) == [
        '"id" nvarchar(18) COLLATE Greek_BIN2 NOT NULL',
        '"name" nvarchar(420) COLLATE Greek_BIN2',
        '"note" nvarchar(421) COLLATE Greek_BIN2',
        '"day" date NOT NULL',
        '"code" varchar(5) COLLATE Greek_BIN2',
        '"page" xml',
    ]
    assert table.by_name["code"].type.restriction == "cp1253"
    unique = 'CREATE UNIQUE INDEX "by code" ON "jde"."New" ("code", "day") WHERE "code" IS NOT NULL'
    assert transcript.statements[-1] == unique
    assert session.dialect.script([unique]) == f"SET QUOTED_IDENTIFIER ON;\nGO\n{unique};\nGO\n"
    assert transcript.lacking(["^CREATE SCHEMA", "^CREATE INDEX", "AND name = ", "filter_definition"]) == []
    assert syntax_errors(transcript.statements) == []
    with pytest.raises(SyncError, match='column "page" is xml, which does not fit an index key'):
        mapped(indexes=["page"])


def test_a_first_load_catches_keys_that_the_default_collation_takes_as_one(mapped):
    colliding = {'_1" GROUP BY': [(1,)], "number = 2$": [(9, 2, "ab")], "number = 1$": [(9, 1, "AB")]}
    session, mapping = mapped(colliding, newestBy=["day"])
    with pytest.raises(SyncError, match="keys id='AB' and id='ab'"):
        StagingTable(session, STAGING, mapping, 2).leave_one_per_key(mapping.table_to_create(), mapping.key)


def test_a_new_table_keeps_its_names_where_the_catalog_lists_them_in_another_letter_case(mapped):
    session, mapping = mapped()
    wanted = mapping.table_to_create()
    listed = replace(wanted, columns=tuple(replace(one, name=one.name.upper()) for one in wanted.columns))
    session.inspect = lambda _: replace(listed, unique_keys=(("ID",),))
    assert StagingTable(session, STAGING, mapping, 2).unchanged_table() == wanted
