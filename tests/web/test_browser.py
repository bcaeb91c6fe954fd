"""Real Chromium against real workers, Redis and PostgreSQL."""

import base64
import json
import re
from collections import Counter
from itertools import takewhile

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect

from pipelines.common.telemetry import trace_id
from pipelines.ledger import schema
from tests.files.lifecycle import FIRST, LOADED, SECOND, archive, as_text, feed, prices, through_duckdb
from tests.support.gate import Gate, fill_orders, same_rows
from tests.support.servers import PASSWORD, wait_for


def spans_of(stack, run_id):
    sent = [
        ExportTraceServiceRequest.FromString(request.body)
        for request in stack.collector.requests
        if request.path == "/v1/traces"
    ]
    spans = [
        span
        for one in sent
        for resource in one.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    return [span for span in spans if span.trace_id.hex() == trace_id(run_id)]


def test_a_sync_starts_by_its_button_moves_and_leaves_one_trace(stack, page):
    site, gate = stack.site, Gate(stack.site.folder)
    fill_orders(site.source, 40)
    site.pipeline(chunking={"column": "id", "rows": 10}, transformers=[gate.transformer])
    page.goto(stack.url)
    row = page.locator('[data-table="Orders"]')
    row.get_by_role("button", name="Sync").click()
    expect(row).to_contain_text("0 of 4 chunks")
    gate.wait_for(2)
    gate.open(1, 11)
    expect(row.locator("progress")).to_have_attribute("value", "2")
    row.locator("a.moving").click()
    gate.open()
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert (page.locator(".timeline > svg").count(), page.locator("rect.chunk").count(), same_rows(site)) == (
        2,
        4,
        True,
    )

    [run] = stack.fleet.runs(site)
    expect(page.get_by_role("link", name="in Flower")).to_have_attribute("href", f"http://127.0.0.1:5555/task/{run.id}")
    wait_for(lambda: len(spans_of(stack, run.id)) == 7, "the spans")
    [root] = [span for span in spans_of(stack, run.id) if not span.parent_span_id]
    children = Counter(span.name for span in spans_of(stack, run.id) if span.parent_span_id == root.span_id)
    assert (root.name, children) == ("dispatch", {"plan": 1, "chunk": 4, "publish": 1})
    lines = [json.loads(line) for line in stack.fleet.log().splitlines() if line.startswith("{")]
    assert {(line["table"], line["chunk"]) for line in lines if line.get("run") == run.id} == {
        ("Orders", one) for one in (None, 1, 2, 3, 4)
    }
    metrics = httpx.get(f"{stack.url}/metrics", trust_env=False).text
    for line in ('rows_total{kind="inserted",table="Orders"} 40.0', "workers 2.0", 'queue_depth{queue="chunks"} 0.0'):
        assert f"tablesync_{line}" in metrics


@pytest.mark.slow
def test_a_failure_is_shown_alerted_and_retried_and_no_password_is_anywhere(stack, page, web):
    site, redis = stack.site, stack.fleet.redis.client
    site.source.script(f"CREATE TABLE lines (id integer, note text); INSERT INTO lines VALUES (1, '{PASSWORD}')")
    site.pipeline("Lines", "SELECT id, note::integer AS note FROM lines")
    service = {
        "url": web(lambda request: (401, {}, request.headers["Authorization"])).url,
        "headers": {"Authorization": "${TOKEN}"},
    }
    site.change(pipelines={"Service": {"source": service, "destination": {"table": "service"}}})
    with redis.monitor() as monitor:
        page.goto(stack.url)
        for name, said in (
            ("Service", "401 Unauthorized: ***"),
            ("Lines", 'invalid input syntax for type integer: "***"'),
        ):
            row = page.locator(f'[data-table="{name}"]')
            row.get_by_role("button", name="Sync").click()
            expect(row).to_contain_text(said)
        [failed] = stack.fleet.runs(site, "Lines")
        wait_for(lambda: sum(request.path == "/hook" for request in stack.collector.requests) == 2, "both alerts")
        wait_for(lambda: any(span.status.message for span in spans_of(stack, failed.id)), "the failed span")
        seen = [
            httpx.get(stack.url + path, trust_env=False).text
            for path in ("/", f"/run?id={failed.id}", "/table?name=Service", "/health", "/metrics")
        ]
        site.source.run("UPDATE lines SET note = '7'")
        row.get_by_role("button", name="Retry").click()
        expect(row).to_contain_text("1 row in")
        redis.echo("the end")
        commands = list(takewhile(lambda text: "the end" not in text, (one["command"] for one in monitor.listen())))

    ledger = [repr(site.destination.run(f"SELECT * FROM {table}")) for table in schema.metadata.tables]
    sent = [repr(request.body) for request in stack.collector.requests]
    bodies = [
        repr(base64.b64decode(body)) for command in commands for body in re.findall(r'"body": "([\w+/=]+)"', command)
    ]
    for place in (seen, commands, bodies, ledger, sent, [stack.fleet.log()]):
        assert ("Lines" in "".join(place), PASSWORD in "".join(place)) == (True, False)


@pytest.mark.slow
def test_files_are_ingested_and_archived_on_workers_and_every_page_fits_a_phone(stack, page):
    site = stack.site
    feed(site, destination={"table": "prices", "matchColumns": "id"}, events=True)
    archive(site)
    for number, text in enumerate([FIRST, "id\n1\n", SECOND]):
        site.put(f"prices_{number}.csv", text)
    runs = stack.fleet.command("ingest", "prices", "--json").end(code=1).objects
    assert ([run["status"] for run in runs], prices(site)) == (["succeeded", "failed", "succeeded"], LOADED)
    page.goto(stack.url)
    page.locator('[data-table="old"]').get_by_role("button", name="Archive").click()
    expect(page.locator('[data-table="old"]')).to_contain_text("3 rows in")
    assert as_text(through_duckdb(site.folder / "archive")) == LOADED

    page.set_viewport_size({"width": 360, "height": 700})
    for path, text in {
        "/": "1 file set aside",
        "/files": 'it lacks "day", "price"',
        "/audit?entity=prices&key=3": "Prices 3: Added with ",
        "/table?name=prices": "Its files",
        f"/run?id={runs[0]['runId']}": "2 created",
    }.items():
        page.goto(stack.url + path)
        expect(page.locator("main")).to_contain_text(text)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, path
