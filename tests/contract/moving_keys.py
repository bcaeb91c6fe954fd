"""Four rows in two chunks, and an update that moves a key from each chunk into the other."""

from pipelines.config.modes import SyncMode
from pipelines.operations.request import Request
from tests.contract.writing import execute

ROWS = [(1, "a"), (2, "b"), (3, "c"), (4, "d")]
IN_TWO = {"rows": 2, "snapshot": True}
# Without a snapshot, the second chunk would miss the row that moves to the first, and meet the other twice.
MOVE = "UPDATE orders SET id = CASE id WHEN 1 THEN 11 ELSE 0 END WHERE id IN (1, 4)"
MOVED = [(0, "d"), (2, "b"), (3, "c"), (11, "a")]


def full_load(project):
    return execute(project, Request("Orders", SyncMode.MASS))
