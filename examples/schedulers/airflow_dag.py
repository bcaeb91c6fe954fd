"""An Airflow 3 DAG that runs tablesync from an environment of its own. See docs/guides/schedulers.md."""

import os
from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

VENV = os.environ.get("TABLESYNC_VENV", "/opt/tablesync")
CONFIG = os.environ.get("TABLESYNC_CONFIG", "/etc/tablesync/pipelines.json")
# The delay is longer than leaseSeconds, so that even an attempt that was killed has given up its table.
EACH_TASK = {"retries": 3, "retry_delay": timedelta(minutes=1), "execution_timeout": timedelta(hours=1)}

with DAG("orders", schedule="@hourly", catchup=False, max_active_runs=1, default_args=EACH_TASK) as dag:
    # With exec, the exit code is tablesync's own. Any but 0 fails the task, also the 3 of a skipped run.
    tablesync = f"exec {VENV}/bin/tablesync --config {CONFIG}"
    sync = BashOperator(task_id="sync", bash_command=f"{tablesync} sync Orders --json")
    verify = BashOperator(task_id="verify", bash_command=f"{tablesync} verify Orders --allow-pending --json")
    sync >> verify
