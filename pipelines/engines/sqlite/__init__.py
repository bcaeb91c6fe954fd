from pipelines.engines.sqlite.engine import SqliteEngine

ENGINE = SqliteEngine
