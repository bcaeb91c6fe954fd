"""The dashboard with a hook that has failed."""

import pytest

from tests.support.hooks import hook_runs, recorder
from tests.support.servers import wait_for
from tests.support.site import on_sqlite


@pytest.mark.slow
@on_sqlite
def test_a_failed_hook_is_shown_and_can_be_retried(site, client):
    site.pipeline(query="SELECT 1 AS id", onSuccess=[recorder("a")])
    (site.folder / "a.fail").write_text("a test failed")
    site.sync()
    [failed] = hook_runs(site)
    assert "hook failed" in client.get("/").text
    assert "a test failed" in client.get("/table?name=Orders").text
    assert "a test failed" in client.get(f"/run?id={failed.id}").text
    assert 'tablesync_hook_failed{table="Orders"} 1.0' in client.get("/metrics").text
    (site.folder / "a.fail").unlink()
    assert "its hooks run again" in client.press(retry="Orders")
    wait_for(lambda: hook_runs(site)[-1].status == "succeeded", "the hook")
