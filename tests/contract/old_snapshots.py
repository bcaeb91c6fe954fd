"""A table for each way of publishing on PostgreSQL, and a reader whose snapshot is older than the publish."""

from tests.contract.writing import ORDERS

PLAIN = f"CREATE TABLE orders ({ORDERS})"
VIEWED = f"{PLAIN}; CREATE VIEW report AS SELECT * FROM orders"
# A swap does not carry storage settings over.
IN_PLACE = f"{PLAIN} WITH (fillfactor = 90)"
TABLES = {
    "swap": PLAIN,
    "swap_without_a_key": "CREATE TABLE orders (id integer, status text)",
    "under_a_view": VIEWED,
    "in_place": IN_PLACE,
    "partitioned": f"{PLAIN} PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (3);"
    "CREATE TABLE rest PARTITION OF orders DEFAULT",
    "a_partition": f"CREATE TABLE whole ({ORDERS}) PARTITION BY RANGE (id);"
    "CREATE TABLE orders PARTITION OF whole DEFAULT",
    "inherited": f"{PLAIN}; CREATE TABLE heir () INHERITS (orders)",
    "trigger": f"""{PLAIN}; CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN UPDATE orders SET status = status WHERE id = NEW.id; RETURN NULL; END';
        CREATE TRIGGER touch AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION touch()""",
}


def take_snapshot(reader):
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")


def read(reader, select="SELECT id, status FROM orders"):
    return sorted(map(tuple, reader.run(select)))
