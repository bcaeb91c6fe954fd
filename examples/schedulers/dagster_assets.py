"""A Dagster asset that runs tablesync through its Python API. See docs/guides/schedulers.md."""

import dagster as dg

from tablesync import PipelineFactory


# The delay is longer than leaseSeconds, so that even an attempt that was killed has given up its table.
@dg.asset(retry_policy=dg.RetryPolicy(max_retries=3, delay=60))
def orders() -> dg.MaterializeResult:
    # The config is that of TABLESYNC_CONFIG.
    with PipelineFactory.from_file() as factory:
        result = factory.for_table("Orders").build().execute()
    # A run that failed or was skipped raises nothing.
    if not result.success:
        raise dg.Failure(f"Orders: {result.status}. {result.error_message}")
    return dg.MaterializeResult(
        metadata={"run": result.run_id, "rows read": result.rows_read, "rows rejected": result.rows_rejected}
    )


defs = dg.Definitions(assets=[orders])
