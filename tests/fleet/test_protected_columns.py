"""On workers, neither a protected value nor the key reaches Redis, a log, an alert or a hook."""

import base64
import re

import pytest

from tests.contract.writing import create
from tests.support.canaries import tables_with
from tests.support.servers import wait_for

KEY = "correct-horse-battery-staple"


@pytest.mark.slow
def test_no_clear_value_leaves_the_workers(fleet, project, web):
    hooks, alerts = web(lambda _: "ok"), web(lambda _: "ok")
    create(project.source, "id integer PRIMARY KEY, ssn text", [(1, "7319046285"), (2, "canary-two")], "staff")
    hashing = {"type": "hash", "columns": "ssn", "key": KEY}
    settings = {
        "transformers": [{"type": "cast", "columns": "ssn", "to": "bigint"}, hashing],
        "chunking": {"rows": 1},
        "onSuccess": [{"webhook": hooks.url}],
    }
    project.change(alerts={"webhook": alerts.url})
    with fleet.redis.client.monitor() as monitor:
        project.pipeline(query="SELECT * FROM staff", maxRejected=1, **settings)
        printed = [fleet.command("sync", "Orders", "--mode", "mass", "--json").end()]
        project.pipeline(query="SELECT id, CAST(ssn AS bigint) AS ssn FROM staff", **settings)
        printed.append(fleet.command("sync", "Orders", "--mode", "mass", "--json").end(1))
        wait_for(lambda: "InvalidTextRepresentation" in str(alerts.requests), "the alert")
        fleet.redis.client.echo("the end")
        sent = []
        while (command := monitor.next_command()["command"]) != "ECHO the end":
            sent.append(command)
    bodies = [base64.b64decode(body) for body in re.findall(r'"body": "([\w+/=]+)"', " ".join(sent))]
    assert bodies
    assert hooks.requests
    seen = str([printed, sent, bodies, hooks.requests, alerts.requests, fleet.log()])
    secrets = ("canary", "7319046285", KEY)
    assert [secret for secret in secrets if secret in seen] == []
    assert tables_with(project.destination, *secrets) == set()
