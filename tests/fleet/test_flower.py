import base64
import json
import socket
from http.client import HTTPConnection

import pytest

from tests.support.servers import free_port, wait_for

LOGIN = "watcher:a-long-login-secret"


class Flower:
    def __init__(self, port):
        self.port = port

    def call(self, path, body=None, login=LOGIN):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else response.status
        finally:
            connection.close()

    def tasks(self, run_id):
        return {name.removeprefix(run_id): task for name, task in self.call("/api/tasks").items() if run_id in name}

    def dispatch(self, **arguments):
        return self.call("/api/task/async-apply/tablesync.sync_table", {"kwargs": arguments})["task-id"]

    def sees_workers(self):
        try:
            return len(self.call("/api/workers?status=1")) >= 2
        except ConnectionRefusedError:
            return False


@pytest.fixture(scope="module")
def flower(fleet):
    flower = Flower(free_port())
    service = fleet.start("flower", "--port", flower.port, FLOWER_BASIC_AUTH=LOGIN)
    wait_for(flower.sees_workers, "Flower")
    yield flower
    service.kill()


def ended(flower, run_id, count):
    def all_ended():
        tasks = flower.tasks(run_id)
        return len(tasks) >= count and all(task["state"] in ("SUCCESS", "FAILURE") for task in tasks.values()) and tasks

    return wait_for(all_ended, "the run's tasks to end")


def test_the_api_dispatches_and_each_task_shows_its_table_chunk_and_rows(flower, project, gate):
    run_id = flower.dispatch(table="Orders", mode="mass")
    gate.wait_for(2)
    wait_for(lambda: flower.tasks(run_id).get("", {}).get("state") == "STARTED", "the table task")
    gate.open()

    tasks = ended(flower, run_id, 6)
    assert set(tasks) == {"", "-chunk1-1", "-chunk2-1", "-chunk3-1", "-chunk4-1", "-publish-1"}
    assert "'table': 'Orders', 'chunk': 3" in tasks["-chunk3-1"]["kwargs"]
    assert "'rows': 10" in tasks["-chunk3-1"]["result"]
    assert tasks[""]["state"] == "SUCCESS"
    assert "'rowsInserted': 40" in tasks[""]["result"]


def test_a_run_that_fails_in_a_chunk_shows_as_failed(flower, project, gate):
    project.destination.run("CREATE TABLE orders (id integer PRIMARY KEY, note varchar(8))")
    project.source.run("UPDATE orders SET note = 'far too long' WHERE id = 35")
    gate.open()

    tasks = ended(flower, flower.dispatch(table="Orders"), 5)
    assert (tasks[""]["state"], tasks["-chunk4-1"]["state"]) == ("FAILURE", "FAILURE")
    assert "far too long" in tasks[""]["exception"]


def test_it_needs_its_login_and_listens_on_loopback_only(fleet, flower):
    assert flower.call("/api/tasks", login="watcher:wrong") == 401
    with socket.socket() as other:
        # Would fail if Flower had bound every address.
        other.bind(("127.0.0.2", flower.port))
    assert LOGIN not in fleet.log()
    assert "needs a login" in fleet.command("flower", "--address", "0.0.0.0").end(code=2).err
