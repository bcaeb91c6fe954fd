"""The statements that widen a column on SQL Server, with scripted answers from its catalog."""

from dataclasses import replace

import pytest
from sqlalchemy.engine import make_url

from pipelines.engines.catalog import Table, TableColumn, TableName
from pipelines.engines.mssql import ENGINE
from pipelines.engines.mssql.types import column_type, in_code_page
from pipelines.engines.widening import Widening
from pipelines.values.types import ColumnType, Kind
from tests.tsql.orders import URL, session_on
from tests.tsql.parser import syntax_errors
from tests.tsql.transcript import Listener, Transcript

INT, BIGINT = column_type("int"), column_type("bigint")
ORDERS, LINES = TableName("dbo", "Orders"), TableName("dbo", "Lines")


def varchar(size, name="varchar"):
    return in_code_page(column_type(name, size), 1252)


ID, STATUS = TableColumn("id", INT, nullable=False), TableColumn("status", varchar(4), collation="Latin1_General_BIN2")
TABLE = Table(ORDERS, (ID, STATUS))
_PLAIN = (0, 0, 0, 0, 1, 1, "PRIMARY", "NONE")
_TUNED = (0, 80, 0, 0, 1, 0, "fast", "PAGE")
CATALOG = {
    "is_descending_key": lambda table: (
        [
            ("PK", 1, 1, 1, 0, None, *_PLAIN, "id", 0, 0),
            ("open", 2, 1, 0, 0, "([id]>(0))", *_TUNED, "id", 0, 1),
            ("open", 2, 1, 0, 0, "([id]>(0))", *_TUNED, "status", 1, 0),
        ]
        * ("Orders" in table)
    ),
    "update_referential_action_desc": [
        ("belongs", "dbo", "Lines", "dbo", "Orders", "SET_NULL", "NO_ACTION", 0, 1, 1, "parent", "id")
    ],
    "is_not_trusted, is_disabled FROM sys.check": lambda table: (
        [("positive", "([id]>(0))", 0, 0, 0), ("known", "([status]<>'')", 0, 0, 0)] * ("Orders" in table)
    ),
    "sys.default_constraints": lambda table: [("zero", "((0))", "id")] * ("Orders" in table),
    "^SELECT HAS_PERMS": [(1,)],
    "collation_name FROM sys.databases": [("Usual",)],
    "LOWER\\(t.name": lambda name: [("dbo", name)],
    "generated_always_type": [("parent", "int", 4, 10, 0, 1, 0, 0, 0, 0, None, None)],
}


@pytest.fixture
def widener(tmp_path):
    """Call it with further answers. Whatever it has been asked must parse."""
    transcript = Transcript()
    engine = ENGINE("cache", make_url(URL), tmp_path, 30)
    listener = Listener(transcript, {}, "libtdsodbc.so")
    yield lambda **answers: session_on(listener, engine, **answers | CATALOG | answers).widener()
    assert not (transcript.statements and syntax_errors(transcript.statements))


def test_what_hangs_on_a_key_is_created_again_and_both_ends_of_its_foreign_key_are_widened(widener):
    widening = Widening(TABLE, [replace(ID, type=BIGINT)], [LINES])
    statements = widener().statements(widening)
    assert [statement.replace('"dbo".', "").replace('"', "") for statement in statements] == [
        "ALTER TABLE Lines DROP CONSTRAINT belongs",
        "ALTER TABLE Orders DROP CONSTRAINT positive",
        "ALTER TABLE Orders DROP CONSTRAINT zero",
        "DROP INDEX open ON Orders",
        "ALTER TABLE Orders DROP CONSTRAINT PK",
        "ALTER TABLE Orders ALTER COLUMN id bigint NOT NULL",
        "ALTER TABLE Lines ALTER COLUMN parent bigint",
        "ALTER TABLE Orders ADD CONSTRAINT PK PRIMARY KEY CLUSTERED (id) ON PRIMARY",
        "CREATE UNIQUE NONCLUSTERED INDEX open ON Orders (status DESC) INCLUDE (id) WHERE ([id]>(0)) "
        "WITH (FILLFACTOR = 80, ALLOW_PAGE_LOCKS = OFF, DATA_COMPRESSION = PAGE) ON fast",
        "ALTER TABLE Orders ADD CONSTRAINT zero DEFAULT ((0)) FOR id",
        "ALTER TABLE Orders ADD CONSTRAINT positive CHECK (([id]>(0)))",
        "ALTER TABLE Lines WITH NOCHECK ADD CONSTRAINT belongs FOREIGN KEY (parent) REFERENCES Orders (id) "
        "ON DELETE SET NULL ON UPDATE NO ACTION",
        "ALTER TABLE Lines NOCHECK CONSTRAINT belongs",
    ]
    assert (widener().obstacles(widening), syntax_errors(statements)) == ([], [])


def test_a_longer_text_keeps_its_collation_and_needs_nothing_dropped(widener):
    statements = widener().statements(Widening(TABLE, [replace(STATUS, type=varchar(50))]))
    assert statements == ['ALTER TABLE "dbo"."Orders" ALTER COLUMN "status" varchar(50) COLLATE Latin1_General_BIN2']
    assert syntax_errors(statements) == []


def test_only_the_collation_of_the_database_goes_without_saying(widener):
    usual = replace(STATUS, collation="Usual", nullable=False)
    [statement] = widener().statements(Widening(Table(ORDERS, (ID, usual)), [replace(usual, type=varchar(50))]))
    assert statement.endswith('ALTER COLUMN "status" varchar(50) NOT NULL')


def test_a_datetime_is_rounded_to_its_milliseconds_before_it_gets_more_digits(widener):
    seen = TableColumn("seen", column_type("datetime"), nullable=False)
    finer = replace(seen, type=column_type("datetime2", scale=6))
    statements = widener().statements(Widening(Table(ORDERS, (ID, seen)), [finer]))
    assert [one.partition('"seen" ')[2] for one in statements] == ["datetime2(3) NOT NULL", "datetime2(6) NOT NULL"]
    assert syntax_errors(statements) == []


def test_a_unique_index_leaves_out_the_nulls_of_a_column_that_comes_to_allow_them(widener):
    filled = replace(STATUS, nullable=False)
    widening = Widening(Table(ORDERS, (ID, filled)), [STATUS])
    statements = widener().statements(widening)
    alter, create = (one for one in statements if "ALTER COLUMN" in one or one.startswith("CREATE"))
    assert alter.endswith("varchar(4) COLLATE Latin1_General_BIN2 NULL")
    assert 'WHERE ([id]>(0)) AND "status" IS NOT NULL WITH' in create
    assert syntax_errors(statements) == []
    assert widener(partition_number=[(1,)]).obstacles(widening) == ["dbo.Orders is partitioned"]

    key = [("by_status", "dbo", "Lines", "dbo", "Orders", "NO_ACTION", "NO_ACTION", 0, 0, 0, "status", "status")]
    assert "IS NOT NULL" not in " ".join(widener(update_referential_action_desc=key).statements(widening))


def test_every_option_of_an_index_and_a_constraint_is_kept(widener):
    answers = {
        "is_descending_key": [("one", 2, 1, 0, 1, None, 0, 70, 1, 1, 0, 1, "PRIMARY", "ROW", "id", 0, 0)],
        "update_referential_action_desc": [("up", *["dbo", "Orders"] * 2, "CASCADE", "CASCADE", 1, 1, 0, "id", "id")],
        "is_not_trusted, is_disabled FROM sys.check": [("positive", "([id]>(0))", 1, 1, 0)],
    }
    statements = widener(**answers).statements(Widening(TABLE, [replace(ID, type=BIGINT)]))
    unique, _, check, foreign_key = statements[-4:]
    assert "(FILLFACTOR = 70, PAD_INDEX = ON, IGNORE_DUP_KEY = ON, ALLOW_ROW_LOCKS = OFF, DATA_COMPRESSION" in unique
    assert check.endswith('WITH NOCHECK ADD CONSTRAINT "positive" CHECK NOT FOR REPLICATION (([id]>(0)))')
    assert foreign_key.endswith("ON DELETE CASCADE ON UPDATE CASCADE NOT FOR REPLICATION")
    assert syntax_errors(statements) == []


def test_the_rights_to_create_a_foreign_key_again_are_asked_for(widener):
    widening = Widening(TABLE, [replace(ID, type=BIGINT)], [LINES])
    only_alters = {"^SELECT HAS_PERMS": lambda _, right: [(int(right == "ALTER"),)]}
    assert widener(**only_alters).obstacles(widening) == ["the login lacks REFERENCES on dbo.Orders"]
    unseen = [("up", "dbo", "Orders", None, None, "NO_ACTION", "NO_ACTION", 0, 0, 0, "id", None)]
    assert widener(update_referential_action_desc=unseen).obstacles(widening) == [
        "the foreign key up points at a table that the login cannot see"
    ]


def test_each_obstacle_is_named(widener):
    answers = {
        "SELECT 1 WHERE HAS_PERMS": [(1,)],
        "is_schema_bound_reference": [("view", "report", "id"), ("view", "other", "amount")],
        "sys.computed_columns": [("twice", "([id]*(2))")],
        "is_masked": [("status",)],
        "sys.stats_columns": [("spread", "id")],
        "FROM sys.stats WHERE": [(1,)],
    }
    widening = Widening(TABLE, [replace(ID, type=BIGINT), replace(STATUS, type=varchar(-1))])
    foreign_key, *others = widener(**answers).obstacles(widening)
    assert foreign_key.startswith('the foreign key belongs ties column "id" to dbo.Lines')
    assert others == [
        'view report is bound to column "id"',
        'column "twice" is computed from "id"',
        'column "status" is masked, sparse or of an alias type',
        'the statistics spread use column "id"',
        "the index open cannot have a key of unlimited length",
    ]


def test_the_wider_type_keeps_every_stored_value(widener):
    for stored, wanted, wider in [
        (varchar(4), ColumnType(Kind.TEXT, 50), "varchar(50)"),
        (varchar(4), ColumnType(Kind.TEXT, 9000), "varchar(max)"),
        (varchar(4), column_type("nvarchar", 8), "nvarchar(4)"),
        (varchar(4, "char"), varchar(8, "char"), "char(8)"),
        (column_type("nvarchar", 8), ColumnType(Kind.TEXT, 50), "nvarchar(100)"),
        (column_type("binary", 4), column_type("binary", 8), "varbinary(8)"),
        (column_type("tinyint"), column_type("smallint"), "smallint"),
        (INT, ColumnType(Kind.DECIMAL, 12), "bigint"),
        (INT, ColumnType(Kind.DECIMAL, 5, 2), "decimal(12,2)"),
        (column_type("datetime"), ColumnType(Kind.TIMESTAMP), "datetime2(6)"),
        (column_type("decimal", 0, 38, 0), ColumnType(Kind.DECIMAL, 10, 2), "None"),
        (INT, ColumnType(Kind.TEXT), "None"),
    ]:
        assert str(widener().wider_type(TableColumn("a", stored), wanted, in_key=False)) == wider, (stored, wanted)
