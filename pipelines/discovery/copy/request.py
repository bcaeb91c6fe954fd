"""What `copy` is asked to do, and the names that it gives the copies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.common import names
from pipelines.engines.catalog import TableName
from pipelines.errors import UsageError

# The ledger knows a config by its path. Every copy has this one, which tells its tables from those of a config file.
COPY_PATH = Path("/tablesync copy")
# It holds the query of a file's URL, which is never stored.
QUERY_VARIABLE = "SOURCE_QUERY"


@dataclass(frozen=True)
class CopyRequest:
    tables: Sequence[str] = ()
    excluded: Sequence[str] = ()
    schemas: Sequence[str] = ()
    views: bool = False
    to_schema: str | None = None
    to_table: str | None = None
    key: Sequence[str] = ()
    force: bool = False
    # The config is saved, so the copy records where each table's changes go on from.
    will_sync: bool = False

    def require_one_table(self, chosen: Sequence[str]) -> None:
        """Refuses the options that describe a single table if there are several."""
        option = "--to-table" if self.to_table else "--key" if self.key else None
        if option and len(chosen) > 1:
            raise UsageError(
                f"{option} is for one table, but there are {names.listing(chosen)}. Pick one with --table."
            )

    def named_table(self) -> TableName | None:
        if self.to_table is None:
            return None
        table = TableName.parse(self.to_table)
        if table.schema and self.to_schema:
            raise UsageError(f'--to-table "{self.to_table}" names a schema, and so does --to-schema. Give it once.')
        return TableName(table.schema or self.to_schema, table.name)


def refuse_shared_names(wished: Mapping[str, TableName]) -> None:
    """Takes the destination of each source table. Letter case does not count, since a destination may ignore it."""
    sources = defaultdict(list)
    for source, table in wished.items():
        sources[str(table).casefold()].append(source)
    for sharing in sources.values():
        if len(sharing) > 1:
            raise UsageError(
                f'{names.listing(sharing)} would be copied to one table, "{wished[sharing[0]]}". Nothing was copied. '
                "Copy them one at a time, with --table and --to-table."
            )
