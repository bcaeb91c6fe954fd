"""Starts the example afresh: makes a new shop.db beside this file, and removes its copy, reports.db.

An argument gives the number of orders.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

ORDERS = int(sys.argv[1]) if len(sys.argv) > 1 else 600_000
SCRIPT = f"""
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, total NUMERIC(10,2), changed TIMESTAMP);
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {ORDERS})
INSERT INTO orders
SELECT n, 'Customer ' || (n % 977), n % 50000 / 100.0, datetime('now', -n || ' minutes') FROM numbers;
"""

folder = Path(__file__).parent
for database in ("shop.db", "reports.db"):
    for suffix in ("", "-wal", "-shm"):
        (folder / f"{database}{suffix}").unlink(missing_ok=True)
with closing(sqlite3.connect(folder / "shop.db")) as shop:
    shop.executescript(SCRIPT)
print(f"shop.db has {ORDERS:,} orders, and reports.db starts empty.")
