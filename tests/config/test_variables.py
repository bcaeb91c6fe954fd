"""Defaults and files in the place of a variable."""

import json
import os
import re
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from sqlalchemy.engine import make_url

from pipelines.common.redaction import redact
from pipelines.config import variables
from pipelines.config.loader import WatchedConfig
from pipelines.discovery.proposal import _without_secrets
from pipelines.errors import ConfigError
from pipelines.files.storage import area
from pipelines.monitoring import alerts
from tests.support.commands import tablesync
from tests.support.project import Project

LOGIN = "postgresql://sync:${file:password}@127.0.0.1/erp"
REST = {"type": "rest", "url": "https://127.0.0.1/"}


def url(file, written):
    return file.load(connections={"erp": {"url": written}}).url("erp")


@pytest.mark.parametrize(("value", "port"), [(None, 5433), ("", 5433), ("6000", 6000)])
def test_a_default_stands_for_a_missing_or_empty_variable(file, monkeypatch, value, port):
    if value is not None:
        monkeypatch.setenv("TABLESYNC_PORT", value)
    assert make_url(url(file, "postgresql://127.0.0.1:${TABLESYNC_PORT:-5433}/erp")).port == port
    assert file.orders({"table": "t${TABLESYNC_PORT:-5433}${TABLESYNC_NONE:-}"}).destination.table == f"t{port}"


@pytest.mark.parametrize(
    ("content", "password"),
    [
        (b"p@ss/w:rd%40#?&+\n", "p@ss/w:rd%40#?&+"),
        (b"\xef\xbb\xbfp\xc3\xa4ss-1\r\n", "päss-1"),
        (b" pass-2\t \n\n", " pass-2\t \n"),
        (b"${file:other}${HOME}", "${file:other}${HOME}"),
    ],
)
def test_a_file_loses_only_its_last_line_end(file, content, password):
    (file.folder / "password").write_bytes(content)
    assert make_url(url(file, LOGIN)).password == password
    assert make_url(url(file, "postgresql://127.0.0.1/erp?password=${file:password}")).query == {"password": password}
    assert redact(f"refused {password.encode()!r} and {password!r}") == "refused b'***' and '***'"


def test_a_file_or_a_variable_may_hold_a_whole_url_but_names_no_file(file, monkeypatch):
    (file.folder / "password").write_text("hunter2")
    (file.folder / "url").write_text(f"{LOGIN}\n")
    monkeypatch.setenv("WHOLE", LOGIN)
    assert url(file, "${file:url}") == url(file, "${WHOLE}") == LOGIN
    monkeypatch.setenv("TABLESYNC_CONNECTIONS__ERP", LOGIN)
    assert make_url(url(file, "sqlite:///other.db")).password == "hunter2"


def test_a_user_from_a_file_is_escaped_alone_or_with_its_password(file):
    for name, content in {"user": "ann/lee%40@site", "password": "p@:/%#", "login": "ann/lee%40@site:p@:/%#"}.items():
        (file.folder / name).write_text(f"{content}\n")
        os.utime(file.folder / name, (0, 0))
    for login in ("${file:user}:${file:password}", "${file:login}"):
        found = make_url(url(file, f"postgresql://{login}@127.0.0.1/erp"))
        assert (found.username, found.password, found.host) == ("ann/lee%40@site", "p@:/%#", "127.0.0.1")
    assert redact("ann/lee%40@site sent p@:/%#") == "ann/lee%40@site sent ***"


@pytest.fixture
def while_waiting(monkeypatch):
    """Call it with what the rest of a rotation does."""
    return lambda finish: monkeypatch.setattr(variables, "time", SimpleNamespace(time=lambda: 0, sleep=finish))


def written_at_time_zero(path, content):
    path.write_text(content)
    os.utime(path, (0, 0))


def test_a_file_that_was_just_emptied_is_waited_for(file, while_waiting):
    written_at_time_zero(file.folder / "password", "")
    while_waiting(lambda _: (file.folder / "password").write_text("second-password"))
    assert make_url(url(file, LOGIN)).password == "second-password"


def test_a_new_user_waits_for_its_password(file, while_waiting):
    options = {"memory": {"key": "${file:user}", "secret": "${file:password}"}}
    config = file.load(storage={"inbox": "memory://inbox", "options": options})
    written_at_time_zero(file.folder / "user", "second-user")
    while_waiting(lambda _: (file.folder / "password").write_text("second-password"))
    (file.folder / "password").write_text("first-password")
    assert "second-user:second-password@" in url(file, LOGIN.replace("sync", "${file:user}"))
    (file.folder / "password").write_text("first-password")
    assert area(config, "inbox").system.storage_options["secret"] == "second-password"


def test_check_names_each_secret_file_that_it_cannot_read(file):
    source = {**REST, "headers": {"X-Key": "${file:key}"}}
    pipelines = {name: {"source": source, "destination": {"table": name, "matchColumns": "id"}} for name in "ab"}
    file.load(connections={"jde": {"url": LOGIN}}, alerts={"webhook": "${file:hook}"}, pipelines=pipelines)
    warned = tablesync(file.folder, "check").err
    assert re.findall(r"warning: .* needs the file .*/(\w+), which does not", warned) == ["password", "hook", "key"]

    connections = {"lotfinder": {"url": "sqlite:///cache.db"}}
    file.load(connections=connections, alerts={"webhook": "${file:hook}"}, pipelines={})
    assert "error: alerts needs the file" in tablesync(file.folder, "check", "--connect", code=2).err
    (file.folder / "hook").write_text("http://127.0.0.1/")
    assert "needs the file" not in tablesync(file.folder, "check", "--connect").err


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.write_text("\n"), "is empty"),
        (lambda path: path.write_text("hunter2" * 10_000), "is larger than 64 KiB"),
        (lambda path: path.write_text("hunter2", "utf-16-le"), "is not UTF-8 text"),
        (lambda path: path.write_bytes(b"hunter2\xff"), "is not UTF-8 text"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (lambda path: path.mkdir(), "is not a regular file"),
        (os.mkfifo, "is not a regular file"),
    ],
)
def test_an_unusable_file_is_named_and_not_shown(file, make, fault):
    make(file.folder / "password")
    with pytest.raises(ConfigError) as caught:
        url(file, LOGIN)
    assert f'"erp" needs the file {file.folder / "password"}, which {fault}' in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("written", ["${file:${HOME}/url}", "${A:-${file:url}}", "${file:}", "${A:-b"])
def test_variables_do_not_nest(file, written):
    with pytest.raises(ConfigError, match="with no braces inside"):
        url(file, written)


@pytest.mark.parametrize(
    "source",
    [
        {"url": "https://sync:${P:-hunter2}@127.0.0.1/"},
        {"url": "https://127.0.0.1/?token=${P:-hunter2}"},
        {"url": "${U:-https://sync:hunter2@127.0.0.1/}"},
        {"headers": {"Authorization": "Bearer ${P:-hunter2}"}},
        {"params": {"api_key": "${P:-hunter2}"}},
        {"body": {"login": {"password": "${P:-hunter2}"}}},
        {"auth": {"tokenUrl": "https://127.0.0.1/", "clientId": "sync", "clientSecret": "${P:-hunter2}"}},
    ],
)
def test_a_default_is_refused_where_a_written_secret_is(file, source):
    problem = file.problem(pipelines={"Orders": {"source": {**REST, **source}, "destination": {"table": "orders"}}})
    assert "holds a secret" in problem
    assert "hunter2" not in problem


def test_discover_writes_a_files_name_but_no_default_password():
    assert _without_secrets("erp", LOGIN) == (LOGIN, [])
    for written in (LOGIN.replace("file:password", "P:-hunter2"), "${U:-postgresql://sync:hunter2@127.0.0.1/erp}"):
        assert _without_secrets("erp", written)[0] == "${ERP_URL}"


def test_a_name_follows_its_file(file, monkeypatch):
    monkeypatch.setenv("TABLESYNC_CONFIG", str(file.write({"table": "${file:schema}.orders"})))
    watched = WatchedConfig()
    for schema in ("north", "south_east"):
        (file.folder / "schema").write_text(f"{schema}\n")
        assert watched.current().pipelines["Orders"].destination.table == f"{schema}.orders"
        assert redact(schema) == schema


def test_storage_options_follow_their_file(file):
    config = file.load(storage={"inbox": "memory://inbox", "options": {"memory": {"key": "${file:key}"}}})
    for key in ("first-key", "second-key"):
        (file.folder / "key").write_text(key)
        system = area(config, "inbox").system
        assert system.storage_options["key"] == key
    assert list(type(system)._cache.values()) == [system]


@pytest.mark.slow
def test_s3_is_sent_the_key_that_the_file_holds(file, web, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = web(lambda request: "<ListBucketResult/>" if request.method == "GET" else (404, {}, ""))
    options = {"s3": {"endpoint_url": server.url, "key": "${file:key}", "secret": "${file:secret}"}}
    config = file.load(storage={"inbox": "s3://bucket/inbox", "options": options})
    for key in ("FIRSTKEY", "SECONDKEY"):
        written_at_time_zero(file.folder / "key", f"{key}\n")
        written_at_time_zero(file.folder / "secret", f"{key}/+secret\n")
        area(config, "inbox").files()
        assert f"Credential={key}/" in server.requests[-1].headers["Authorization"]


def test_a_webhook_follows_its_file(file, web):
    server = web(lambda _: "")
    config = file.load(alerts={"webhook": "${file:hook}"})
    for path in ("/hooks/abc", "/hooks/def"):
        (file.folder / "hook").write_text(f"{server.url}{path}\n")
        alerts.send(config.alerts, "webhook", alerts.Alert("Orders", "failing", None, []), config.folder)
    assert [request.path for request in server.requests] == ["/hooks/abc", "/hooks/def"]


def test_a_service_is_sent_the_secrets_that_the_files_hold(tmp_path, web, new_database):
    server = web(lambda request: {"access_token": "granted-token"} if request.path == "/token" else [{"id": 1}])
    auth = {"tokenUrl": f"{server.url}/token", "clientId": "sync", "clientSecret": "${file:key}"}
    source = {**REST, "url": server.url, "headers": {"X-Key": "${file:key}"}}
    project = Project(tmp_path, *[new_database("sqlite")] * 2)
    destination = {"table": "orders", "matchColumns": "id"}
    source["auth"] = auth | {"clientAuthentication": "form"}
    project.change(pipelines={"Orders": {"source": source, "destination": destination}})
    for key in ("first@:/%#", "second@:/%#"):
        (tmp_path / "key").write_text(f"{key}\n")
        server.requests.clear()
        project.sync()
        assert dict(parse_qsl(server.requests[0].body.decode()))["client_secret"] == key
        assert server.requests[-1].headers["X-Key"] == key


def test_a_service_gets_secrets_that_the_ledger_does_not(tmp_path, web, new_database):
    def answer(request):
        if request.path == "/token":
            return {"access_token": "granted-token"}
        return 400, {}, f"{request.headers['X-Key']} {request.query['key']} {request.body.decode()}"

    server, secret = web(answer), 'k3y/"of"&the-service'
    (tmp_path / "key").write_text(f"{secret}\n")
    (tmp_path / "other").write_text("never-sent")
    project = Project(tmp_path, new_database("sqlite"), new_database("sqlite"))
    source = {
        "type": "rest",
        "url": server.url + "/${TABLESYNC_VERSION:-v1}/${{name}:other}",
        "headers": {"X-Key": "${file:key}"},
        "params": {"key": "${file:key}", "note": "{note}"},
        "body": {"password": "${file:key}"},
        "auth": {"tokenUrl": f"{server.url}/token", "clientId": "sync", "clientSecret": "${file:key}"},
        "parameters": {
            "a": {"name": "name", "source": "static", "value": "file"},
            "b": {"name": "note", "source": "static", "value": "${file:other}"},
        },
    }
    project.change(pipelines={"Orders": {"source": source, "destination": {"table": "orders"}}})
    message = project.failure()

    sent = server.requests[-1]
    assert sent.headers["X-Key"] == sent.query["key"] == json.loads(sent.body)["password"] == secret
    assert (sent.path, sent.query["note"]) == ("/v1/$%7Bfile:other%7D", "${file:other}")
    assert '*** *** {"password":"***"}' in message
    stored = str([project.destination.run(f"SELECT * FROM tablesync_{table}") for table in ("runs", "jobs")])
    assert "${file:key}" in stored
    assert "k3y" not in stored


def test_check_warns_of_an_alerts_variable_that_is_not_set(file):
    routes = [{"tags": "north", "webhook": "${TABLESYNC_NORTH}"}, {"tags": "south", "webhook": "${SOUTH}${NONE:-}"}]
    file.load(alerts={"routes": routes}, pipelines={})
    warned = tablesync(file.folder, "check", "--connect", SOUTH="http://127.0.0.1/").err
    assert re.findall(r"alerts: (\w+) is not in the environment", warned) == ["TABLESYNC_NORTH"]
