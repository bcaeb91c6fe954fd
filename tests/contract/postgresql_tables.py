"""What the tests on PostgreSQL share: a table's description, roles, and values of many types."""

from tests.contract.writing import create

IDENTITY = "SELECT 'orders'::regclass::oid"
DESCRIPTION = """
SELECT indexdef FROM pg_indexes WHERE tablename = 'orders'
UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid), obj_description(oid))
    FROM pg_constraint WHERE conrelid = 'orders'::regclass
UNION ALL SELECT concat_ws(' ', relname, relowner::regrole, relnamespace::regnamespace, relacl, obj_description(oid))
    FROM pg_class WHERE relname LIKE 'orders%'
UNION ALL SELECT concat_ws(' ', column_name, data_type, column_default, is_nullable, generation_expression,
                           col_description('orders'::regclass, ordinal_position::int))
    FROM information_schema.columns WHERE table_name = 'orders'
ORDER BY 1
"""


def new_role(database, kind):
    role = f"{kind}_{database.name}"
    database.run(f"CREATE ROLE {role}")
    return role


def url_as(database, role):
    """Past any pooler, which would refuse the option."""
    return f"{database.server.url(database.name)}?options=-c%20role%3D{role}"


USUAL = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "numeric(15,2)": ["-9999999999999.99", "0", "0.01", "10000"],
    "real": ["-0", "1e-45", "3.4028235e38", "NaN", "0.1"],
    "double precision": ["5e-324", "-Infinity", "0.30000000000000004"],
    "char(4)": ["", "é "],
    "text": ["", "\\N", 'a,"b"\n', "\N{GRINNING FACE}"],
    "date": ["0001-01-01", "9999-12-31"],
    "timestamp": ["0001-01-01", "1999-12-31 23:59:59.999999"],
    "timestamptz": ["1850-01-01 00:00+03", "2026-03-29 01:30:00.000001+00"],
}
UNUSUAL = {
    "numeric": ["1.500", "NaN", "1e40"],
    "numeric(60,2)": ["1e50", "-1e18"],
    "date": ["infinity", "0044-03-15 BC"],
    "timestamp": ["-infinity", "20000-01-01"],
    "time": ["24:00:00"],
    "bytea": ["\\xffff", "\\x"],
    "jsonb": ['{"a": 1.10}'],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
}


def fill(source, samples):
    """A column per type, which is NULL where it has run out of values. Gives a query for their text."""
    columns = [f"c{at}" for at in range(len(samples))]
    create(source, ", ".join(["id integer PRIMARY KEY", *map(" ".join, zip(columns, samples, strict=True))]))
    source.run("INSERT INTO orders (id) SELECT generate_series(0, 5)")
    for column, (declared, texts) in zip(columns, samples.items(), strict=True):
        for row, text in enumerate(texts):
            source.run(f"UPDATE orders SET {column} = CAST(:text AS text)::{declared} WHERE id = {row}", text=text)
    return f"SELECT ROW(id, {', '.join(columns)})::text FROM orders ORDER BY id"
