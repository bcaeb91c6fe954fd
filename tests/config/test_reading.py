"""Finding and parsing the file, and the report of its problems."""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipelines.config import jsonc, validation
from pipelines.config.loader import WatchedConfig, load_config
from pipelines.config.modes import SyncMode
from pipelines.errors import ConfigError
from tests.config.conftest import pipeline

LEGACY = Path(__file__).with_name("legacy.json")


def test_the_older_format_loads_with_no_connections_and_no_warnings():
    config = load_config(LEGACY)
    book, inspections = config.pipelines.values()
    assert (book.source.connection, inspections.source.connection, config.destinations) == ("jde", "cms", ["lotfinder"])
    assert book.mode(SyncMode.MASS).min_dt_offset == timedelta(days=-730)
    assert [step.type for step in book.transformers] == ["jdeDate", "columnRename"]
    assert inspections.source.parameters["minDt"].placeholder == "from"
    assert [script.transaction for script in inspections.post_scripts] == [True]
    assert list(validation.warnings(config)) == []


def test_the_argument_wins_over_the_variable_and_that_over_the_folder(file, monkeypatch):
    monkeypatch.chdir(file.write().parent)
    assert load_config().path == file.path
    monkeypatch.setenv("TABLESYNC_CONFIG", str(LEGACY))
    assert load_config().path == LEGACY
    assert load_config("pipelines.json").path == file.path


def test_a_missing_file_and_a_folder_are_explained(tmp_path):
    with pytest.raises(ConfigError, match="--config or TABLESYNC_CONFIG"):
        load_config(tmp_path / "none.json")
    with pytest.raises(ConfigError, match="which is a folder"):
        load_config(tmp_path)


def test_comments_and_trailing_commas_are_dropped_but_not_from_strings(file):
    text = """/* a "quote", and // more */ {
      "a": ["x // y", "/* z */", "\\",]", "\\\\", ], // it's "open
      "b": {"c": 0.1, /* last */ },
    } // the end"""
    assert jsonc.read_jsonc(file.write(text=text)) == {
        "a": ["x // y", "/* z */", '",]', "\\"],
        "b": {"c": Decimal("0.1")},
    }


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('/*,]}"\\ \na')))
def test_plain_json_is_read_as_it_is(file, texts):
    assert jsonc.read_jsonc(file.write(text=json.dumps(texts))) == texts


def test_a_query_may_span_lines(file):
    assert file.orders(text=file.write().read_text().replace(" FROM", "\n\tFROM")).source.query.count("\n\t") == 1


def test_a_file_from_notepad_is_read(file):
    text = "\ufeff" + LEGACY.read_text().replace("\n", "\r\n")
    assert file.load(text=text).pipelines == load_config(LEGACY).pipelines


def test_a_file_from_powershell_is_read(file):
    file.path.write_text(LEGACY.read_text(), encoding="utf-16")
    assert load_config(file.path).pipelines == load_config(LEGACY).pipelines


def test_another_encoding_is_refused(file):
    file.path.write_text('{\n"é": 1}', encoding="cp1252")
    with pytest.raises(ConfigError, match=r"line 2: not UTF-8 text. Save it as UTF-8"):
        load_config(file.path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{“a”: 1}", "plain double quotes"),
        ("{'a': 1}", "plain double quotes"),
        ('{"a":\xa01}', "invisible character"),
        (r'{"a": "C:\data"}', "each backslash twice"),
        (r'{"a": "C:\users\me"}', "each backslash twice"),
        (r'{"pipelines": {}, "storage": {"data": "C:\temp\new"}}', "each backslash twice"),
        ("pipelines:\n  a: 1", "ends in .yaml"),
    ],
)
def test_a_habit_from_elsewhere_is_named(file, text, expected):
    assert expected in str(file.error(text=text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('/* one\ntwo */ {\n  "a": 1 "b": 2}', "line 3, column 10"),
        ("", "pipelines.json is empty"),
        ('{"pipelines": {}, "pipelines": {}}', '"pipelines" appears twice'),
        ("[]", "the top level: should be an object"),
        ("{}", "pipelines: is required"),
        pytest.param("[" * 100_000, "more than 32 levels", id="deep"),
        pytest.param(" " * (jsonc.MAX_BYTES + 1), "larger than 16 MiB", id="large"),
        pytest.param("9" * 5000, "digits", id="long number"),
    ],
)
def test_a_broken_file_is_explained(file, text, expected):
    assert expected in str(file.error(text=text))


def test_keys_and_choices_take_any_letter_case(file):
    text = LEGACY.read_text()
    for word in ("pipelines", "syncModes", "mass", "prePurge", "type", "jdeDate", "bulkMerge", "jdeJulian", "jde"):
        text = text.replace(f'"{word}"', f'"{word.upper()}"')
    assert file.load(text=text).pipelines == load_config(LEGACY).pipelines


def test_names_that_differ_in_case_alone_are_refused(file):
    assert "BATCHROWS: this key is given twice" in file.problem({"batchRows": 1, "BATCHROWS": 2})
    alike = {"Orders": pipeline(), "ORDERS": pipeline("other")}
    assert file.problem(pipelines=alike) == 'pipelines.ORDERS: differs from "Orders" in letter case alone'
    assert file.problem(connections={"a": {}, "A": {}}).startswith("connections.A: differs")


def test_every_problem_comes_in_one_report_with_its_place(file):
    error = file.error(
        setings={},
        settings={"timezone": "America/Chicgo"},
        connections={"erp": {"maxConcurrency": 0}},
        pipelines={
            "Orders": pipeline(syncModes={"mass": {"prePurg": True}}, transformers=[{"type": "jdeDates"}]),
            "Lines": pipeline("lines", source={"connection": "erpp"}, dependsOn=["Order"]),
        },
    )
    assert error.problems == [
        'setings: unknown key. Did you mean "settings"?',
        'settings.timezone: "America/Chicgo" is not known here. Did you mean "America/Chicago"?',
        "connections.erp.maxConcurrency: should be greater than or equal to 1",
        'pipelines.Orders.transformers.0: "jdeDates" is not known here. Did you mean "jdeDate"?',
        'pipelines.Orders.syncModes.mass.prePurg: unknown key. Did you mean "prePurge"?',
        'pipelines.Lines.source.connection: no connection "erpp" in connections or TABLESYNC_CONNECTIONS__ERPP. '
        'Did you mean "erp"?',
        'pipelines.Lines.dependsOn: no pipeline "Order". Did you mean "Orders"?',
    ]
    assert str(error).startswith(f"{file.path} has 7 problems:\n  setings")


def _places(data, place=()):
    yield place
    children = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, child in children:
        yield from _places(child, (*place, key))


def _replaced(data, place, value):
    if not place:
        return value
    copy = data.copy()
    copy[place[0]] = _replaced(data[place[0]], place[1:], value)
    return copy


@pytest.mark.parametrize(
    "value", [None, True, -1, 1e300, "", "\0", "\ud800", [[]], {"\0": {}}, {"\ud800": 1}], ids=ascii
)
def test_a_wrong_value_anywhere_is_reported_and_never_crashes(file, value):
    data = jsonc.read_jsonc(LEGACY) | {
        "settings": {"timezone": "UTC", "defaultDestination": "cache"},
        "connections": {"cache": {"url": "sqlite:///c.db", "blackout": ["1-2"]}},
        "defaults": {"schedule": {"mass": {"cron": "0 1 * * *"}}, "dependsOn": []},
    }
    reports = []
    for place in _places(data):
        try:
            file.load(text=json.dumps(_replaced(data, place, value)))
        except ConfigError as error:
            reports.append(str(error).encode())
    assert reports


class TestDefaults:
    def test_objects_merge_and_lists_are_replaced(self, file):
        defaults = {"BatchRows": 10, "source": {"commandTimeout": 5}, "postScripts": ["SELECT 1"], "maxRejected": 3}
        orders = file.orders({"batchrows": 20, "postScripts": ["SELECT 2"]}, defaults=defaults)
        assert (orders.batch_rows, orders.source.command_timeout, orders.max_rejected) == (20, 5, 3)
        assert [script.sql for script in orders.post_scripts] == ["SELECT 2"]

    def test_required_keys_may_come_from_them(self, file):
        assert file.orders(defaults=pipeline("shared"), pipelines={"Orders": {}}).destination.table == "shared"

    def test_null_takes_one_away(self, file):
        defaults = {"maxRejected": 3, "schedule": {"hourly": {"every": "01:00:00"}, "mass": {"cron": "0 0 * * 0"}}}
        orders = file.orders({"maxRejected": None, "schedule": {"hourly": None}}, defaults=defaults)
        assert (orders.max_rejected, list(orders.schedule)) == (0, ["mass"])

    def test_an_alternative_replaces_the_inherited_one(self, file):
        defaults = {"source": {"queryFile": "none.sql"}, "schedule": {"daily": {"cron": "0 0 * * *"}}}
        orders = file.orders({"schedule": {"daily": {"every": "1.00:00:00"}}}, defaults=defaults)
        assert (orders.source.query, orders.schedule["daily"].cron) == ("SELECT * FROM orders", None)

    @pytest.mark.parametrize("fault", [{"batchRow": 1}, {"batchRows": 0}, {"chunkin": {}}])
    def test_their_fault_is_reported_once_where_it_is(self, file, fault):
        problem = file.problem(defaults=fault, pipelines={"A": pipeline("a"), "B": pipeline("b")})
        assert problem.startswith(f"defaults.{next(iter(fault))}: ")


class TestQueryFile:
    SOURCE = {"query": None, "queryFile": "orders.sql"}  # noqa: RUF012

    def test_it_is_found_beside_the_config_and_a_mode_can_have_its_own(self, file):
        (file.folder / "orders.sql").write_text("\ufeffSELECT 'é'", encoding="utf-8")
        (file.folder / "all.sql").write_text("SELECT 2")
        orders = file.orders({"source": self.SOURCE, "syncModes": {"mass": {"queryFile": "all.sql"}}})
        assert [orders.query_in(mode) for mode in SyncMode] == ["SELECT 2", "SELECT 'é'"]

    def test_a_missing_or_empty_one_is_reported(self, file):
        assert file.problem({"source": self.SOURCE}).startswith("pipelines.Orders.source.queryFile: Cannot read")
        (file.folder / "orders.sql").write_text("")
        assert file.problem({"source": self.SOURCE}) == "pipelines.Orders.source.query: is empty"

    def test_exactly_one_query_is_needed(self, file):
        assert "not both" in file.problem({"source": {"query": "SELECT 1", "queryFile": "orders.sql"}})
        assert 'needs "table", "query" or "queryFile"' in file.problem({"source": {"query": None}})


class TestWatching:
    @pytest.fixture
    def watched(self, file, monkeypatch):
        monkeypatch.setenv("TABLESYNC_CONFIG", str(file.write()))
        return WatchedConfig()

    def test_an_edit_is_taken_up_and_nothing_else_is_read_again(self, file, watched):
        assert watched.current() is watched.current()
        file.write({"batchRows": 7})
        assert watched.current().pipelines["Orders"].batch_rows == 7

    def test_a_query_file_is_watched_even_before_it_exists(self, file, watched):
        watched.current()
        file.write({"source": TestQueryFile.SOURCE})
        watched.current()
        for query in ("SELECT 1", "SELECT 22"):
            (file.folder / "orders.sql").write_text(query)
            assert watched.current().pipelines["Orders"].source.query == query

    def test_a_broken_edit_is_logged_once_and_changes_nothing(self, file, watched, caplog):
        good = watched.current()
        file.write(text="{")
        assert watched.current() is watched.current() is good
        assert caplog.text.count("The last good config stays in force") == 1

    def test_a_config_that_never_was_good_raises(self, file, watched):
        file.write(text="{")
        with pytest.raises(ConfigError, match="not JSON"):
            watched.current()
