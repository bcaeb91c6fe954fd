from pipelines.engines.postgresql.engine import PostgresEngine

ENGINE = PostgresEngine
