"""Templates, included files and YAML."""

import json
from decimal import Decimal
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from pipelines.config import templates
from pipelines.config.json_schema import json_schema
from pipelines.config.jsonc import read_jsonc
from pipelines.config.loader import WatchedConfig, load_config
from pipelines.config.yaml_file import read_yaml
from pipelines.discovery.proposal import KnownConnections
from pipelines.errors import ConfigError
from tests.config.conftest import pipeline

PAGE = (Path(__file__).parents[2] / "docs/reference/large-configs.md").read_text()
EXAMPLE = PAGE.split("```yaml\n")[1].split("```")[0]
PLANTS = {"plant": ["north", "south"]}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), encoding="utf-8")
        return path

    return write


def refusal(path):
    with pytest.raises(ConfigError) as caught:
        load_config(path)
    return str(caught.value)


def only(name):
    return {"pipelines": {name: pipeline(name)}}


class TestForEach:
    def test_the_example_gives_each_table_its_key_and_each_plant_its_connection(self, write):
        config = load_config(write("pipelines.yaml", EXAMPLE))
        assert list(config.pipelines) == ["north_items", "north_lots", "south_items", "south_lots"]
        lots = config.pipelines["south_lots"]
        assert (lots.source.connection, lots.destination.table) == ("jde_south", "south.lots")
        assert lots.destination.match_columns == ["IOLOTN", "IOMCU", "IOITM"]
        assert config.members_of("south_stock") == ["south_items", "south_lots"]
        assert config.connections["jde_south"].url == "oracle://sync:${JDE_PASSWORD}@south.example.com/JDE"

    def test_a_fault_is_listed_once_with_its_line_and_values(self, write):
        error = refusal(write("pipelines.yaml", EXAMPLE.replace("matchColumns", "matchColumn")))
        assert error.splitlines()[1:] == ["  " + PAGE.split("```text\n")[1].splitlines()[0]]

    def test_a_fault_in_a_default_has_the_default_s_line(self, write):
        error = refusal(write("pipelines.yaml", EXAMPLE.replace('"jde_${plant}"', '"erp_${plant}"')))
        assert "(pipelines.yaml, line 8, with plant=north, table.name=items, and 3 more like it)" in error

    def test_an_expansion_equals_the_pipeline_written_by_hand(self, file):
        (file.folder / "q.sql").write_text("SELECT * FROM ${plant}.t WHERE a = '$1' AND ${t.where}")
        template = pipeline(
            "${plant}",
            forEach=PLANTS | {"t": [{"key": ["a", "b"], "rows": 7, "where": "p = '${plant}'"}]},
            source={"query": None, "queryFile": "q.sql"},
            destination={"matchColumns": ["p", "${t.key}"]},
            batchRows="${t.rows}",
        )
        defaults = {"schedule": {"${plant}": {"every": "01:00:00", "mode": "mass"}}, "batchRows": "${t.absent}"}
        by_hand = pipeline(
            "south",
            source={"query": "SELECT * FROM south.t WHERE a = '$1' AND p = 'south'"},
            destination={"matchColumns": ["p", "a", "b"]},
            batchRows=7,
            schedule={"south": {"every": "01:00:00", "mode": "mass"}},
        )
        expanded = file.load(defaults=defaults, pipelines={"${plant}": template}).pipelines["south"]
        assert expanded.model_dump() == file.orders(by_hand).model_dump()

    @pytest.mark.parametrize("key", ["query", "queryFile"])
    def test_a_pipeline_that_inherits_a_variable_it_lacks_is_refused(self, file, key):
        query = "SELECT * FROM t WHERE p = '${plant}'"
        (file.folder / "q.sql").write_text(query)
        defaults = pipeline(source={key: query if key == "query" else "q.sql"})
        pipelines = {"plain": {}, "${plant}": {"forEach": PLANTS, "destination": {"table": "${plant}"}}}
        expected = f'pipelines.plain.source.{key}: uses ${{plant}}, so this entry needs "plant" in a forEach'
        assert file.problem(defaults=defaults, pipelines=pipelines) == expected

    @pytest.mark.parametrize("typo", ["${plnt}", "${Plant}", "${ plant }", "${plant:-n}", "$plant", "{{ plant }}"])
    @pytest.mark.parametrize("key", ["query", "queryFile"])
    def test_a_mistyped_variable_in_sql_is_refused(self, file, key, typo):
        query = f"SELECT * FROM t WHERE p = '{typo}'"
        (file.folder / "q.sql").write_text(query)
        template = pipeline("${plant}", forEach=PLANTS, source={key: query if key == "query" else "q.sql"})
        error = str(file.error(pipelines={"${plant}": template}))
        assert f"pipelines.north.source.{key}: uses {typo}" in error
        assert "(pipelines.json, line 1, with plant=north, and 1 more like it)" in error

    def test_a_mistyped_variable_in_a_value_or_a_script_is_refused(self, file):
        template = pipeline(
            "${t.name}", forEach={"t": [{"name": "a", "then": "CALL ${nme}"}]}, postScripts=["${t.then}"]
        )
        assert "postScripts.0: uses ${nme}" in file.problem(pipelines={"${t.name}": template})

    def test_a_service_s_own_query_may_read_the_environment(self, file):
        source = {"type": "rest", "url": "http://localhost/${plant}", "params": {"query": "${FILTER} $plant"}}
        template = {"forEach": PLANTS, "source": source, "destination": {"table": "${plant}"}}
        found = file.load(pipelines={"${plant}": template}).pipelines["north"]
        assert found.source.params == {"query": "${FILTER} $plant"}

    def test_sql_outside_templates_stays_as_it_is_written(self, file):
        query = "SELECT '${other}', '$plant' FROM t"
        pipelines = {"a": pipeline(source={"query": query}), "${plant}": pipeline("${plant}", forEach=PLANTS)}
        assert file.load(pipelines=pipelines).pipelines["a"].source.query == query

    def test_variables_are_replaced_inside_other_forms(self):
        text = templates.Expander().text("${file:keys/${plant}} ${A:-${plant}} ${B_${plant}} ${C}", {"plant": "n"})
        assert text == "${file:keys/n} ${A:-n} ${B_n} ${C}"

    @pytest.mark.parametrize(
        ("name", "variables", "table", "expected"),
        [
            ("a", PLANTS, "t", "with plant=north. Use every variable in the name"),
            ("${plnt}", PLANTS, "t", 'the name has a variable that is not in "plant"'),
            ("${p}", {"p": []}, "t", "forEach.p: should be a list"),
            ("${p}", ["a"], "t", "forEach: should give each variable a list"),
            ("${p}", {"p": [["a"]]}, "t", "${p} is a list"),
            ("${p}", {"p": ["${q}"], "q": [1]}, "t", 'list "q" before it'),
            ("${t.name}", {"t": [{"name": "a"}]}, "${t.nam}", 'destination.table: ${t.nam}: no field "nam"'),
            ("${t.name}", {"t": [{"name": "a"}]}, "${tt.name}", 'no variable "tt"'),
            ("${a}", {name: list(range(100)) for name in "abcde"}, "t", "gives 10,000,000,000 entries"),
        ],
    )
    def test_a_wrong_template_is_explained(self, file, name, variables, table, expected):
        assert expected in str(file.error(pipelines={name: pipeline(table, forEach=variables)}))

    def test_values_that_multiply_each_other_are_refused(self, file, monkeypatch):
        monkeypatch.setattr(templates, "MAX_CHARACTERS", 10**6)
        variables = {"v0": ["x"]} | {f"v{n + 1}": [f"${{v{n}}}" * 10] for n in range(7)}
        assert "more than 1 MB" in str(file.error({"forEach": variables}))

    def test_the_schema_takes_a_variable_for_any_value(self):
        destination = {"indexes": "${t.indexes}", "onNewColumn": "${t.new}"}
        schedule = {"hourly": {"every": "0${t.hours}:00:00"}}
        template = pipeline(forEach={"t": [{}]}, batchRows="${t.rows}", destination=destination, schedule=schedule)
        validator = Draft202012Validator(json_schema())
        assert validator.is_valid({"x-a": 1, "include": "a", "pipelines": {"a": template}})
        assert not validator.is_valid({"pipelines": {"a": template | {"batchRows": "many"}}})


class TestInclude:
    def test_files_of_both_kinds_join_and_take_the_main_file_s_defaults_and_folder(self, write):
        write("q.sql", "SELECT 2")
        write("more/a.yml", "include: [deep/b.json, ../c.json]\npipelines: " + json.dumps(only("a")["pipelines"]))
        write("more/deep/b.json", {"pipelines": {"b": pipeline("b", source={"query": None, "queryFile": "q.sql"})}})
        write("c.json", only("c"))
        for ignored in ("more/.a.yml", "more/a.yml~", "more/notes.sql"):
            write(ignored, "{")
        main = write("main.json", {"Include": ["more/*", "*.json", "none/*"], "defaults": {"batchRows": 7}})
        found = load_config(main).pipelines
        assert {name: one.batch_rows for name, one in found.items()} == {"a": 7, "b": 7, "c": 7}
        assert found["b"].source.query == "SELECT 2"

    @pytest.mark.parametrize(
        ("content", "expected"),
        [
            (only("a"), 'the name "a" is taken by main.json, line 4. Rename one (sub/b.json, line 3)'),
            (only("A"), "in letter case alone (sub/b.json, line 3)"),
            ({"include": "../main.json"}, "circle: main.json -> sub/b.json -> main.json (sub/b.json, line 2)"),
            ({"include": ["none.json"]}, "include.0: there is no file"),
            ({"include": "more\\*.json"}, "takes no variable, ~ or backslash"),
            ({"include": "${SITE}/*.json"}, "takes no variable, ~ or backslash"),
            ({"include": 1}, "should be a path or a glob"),
            ({"defaults": {}}, "belongs in main.json (sub/b.json, line 2)"),
            ({"pipelins": {}}, 'Did you mean "pipelines"?'),
            ({"pipelines": []}, "pipelines: should be an object"),
            ("", "b.json is empty"),
            ('{"groups": {},\n "groups": {}}', 'b.json, line 2: the key "groups" appears twice'),
            ('{/* {\n */ "connections": {"a.b": {"blackout": ["1-2",\n 5,]}}}', "(sub/b.json, line 3)"),
        ],
    )
    def test_a_fault_names_its_file_and_line(self, write, content, expected):
        write("sub/b.json", content)
        assert expected in refusal(write("main.json", {"include": "sub/b.json"} | only("a")))

    def test_files_that_come_change_and_go_are_reloaded(self, write, monkeypatch):
        monkeypatch.setenv("TABLESYNC_CONFIG", str(write("main.json", {"include": "sub/*.json"} | only("a"))))
        watched = WatchedConfig()
        assert watched.current() is watched.current()
        for content, expected in [(only("b"), ["a", "b"]), ("{", ["a", "b"]), (only("cc"), ["a", "cc"])]:
            added = write("sub/b.json", content)
            assert list(watched.current().pipelines) == expected
        added.unlink()
        assert list(watched.current().pipelines) == ["a"]

    def test_a_kubernetes_config_map_is_read_once_and_again_when_its_link_moves(self, write, monkeypatch, tmp_path):
        def mount(version, name):
            write(f"{version}/main.yaml", "include: '**/*.yaml'")
            write(f"{version}/more.yaml", only(name))
            (tmp_path / "..new").symlink_to(version)
            (tmp_path / "..new").replace(tmp_path / "..data")

        mount("..1", "a")
        for name in ("main.yaml", "more.yaml"):
            (tmp_path / name).symlink_to(f"..data/{name}")
        monkeypatch.setenv("TABLESYNC_CONFIG", str(tmp_path / "main.yaml"))
        watched = WatchedConfig()
        assert list(watched.current().pipelines) == ["a"]
        mount("..2", "b")
        assert list(watched.current().pipelines) == ["b"]
        (tmp_path / "loop.yaml").symlink_to("loop.yaml")
        assert list(watched.current().pipelines) == ["b"]
        assert "there is no file" in watched.problem

    def test_discover_knows_included_connections_while_its_output_is_empty(self, write):
        write("sub/new.json", "")
        write("sub/c.yaml", "connections:\n  erp_${p}: {forEach: {p: [a]}, url: 'sqlite:///${p}.db'}")
        known = KnownConnections.read(write("main.yaml", "include: sub/*"))
        assert known.entries == {"erp_a": {"url": "sqlite:///a.db"}}


class TestYaml:
    def test_values_are_not_altered(self, write):
        texts = ["no", "on", "007", "0x1F", "1E3", "1_000", "01:00:00", "-7.00:00:00", "2024-12-31", ".inf", "+1"]
        text = f"texts: [{', '.join(texts)}]\n1: [1.10, -3, true, ~, '1', !!str 2]\nonMiss: null\nempty:"
        data, _ = read_yaml(write("a.yaml", text))
        assert data == {
            "texts": texts,
            "1": [Decimal("1.1"), -3, True, None, "1", "2"],
            "onMiss": "null",
            "empty": None,
        }
        assert str(data["1"][0]) == "1.10"

    def test_json_means_the_same_as_yaml_even_from_notepad(self, write):
        legacy = Path(__file__).with_name("legacy.json")
        text = "\ufeff" + json.dumps(read_jsonc(legacy), indent=2).replace("\n", "\r\n")
        assert load_config(write("a.YML", text)).pipelines == load_config(legacy).pipelines

    def test_comments_that_alter_nothing_are_let_be(self, write):
        text = "---\na: |\n  x -- y\n  z\nb: >\n  x\n  z -- y\nc: 5 #50\nd: t #why\ne: t # 2\n---\n"
        assert read_yaml(write("a.yaml", text))[0] == {
            "a": "x -- y\nz\n",
            "b": "x z -- y\n",
            "c": 5,
            "d": "t",
            "e": "t",
        }

    def test_anchors_have_a_place_at_the_top(self, write):
        text = "x-big: &big {batchRows: 7}\n" + EXAMPLE.replace("    source:\n", "    <<: *big\n    source:\n")
        assert load_config(write("a.yaml", text)).pipelines["north_lots"].batch_rows == 7

    def test_own_keys_win_over_merged_ones(self, write):
        data, _ = read_yaml(write("a.yaml", "a: &a {x: 1, y: 1}\nb: {y: 2, <<: [*a, {x: 3, z: 3}]}"))
        assert data["b"] == {"x": 1, "y": 2, "z": 3}

    @pytest.mark.parametrize(
        "value", ["*/5 * * * *", "*all", "{date}.csv", "{date}", "a: b", "[${plant}]", "{q: SELECT a, b}", "!x y", "@a"]
    )
    def test_a_value_that_needs_quotes_says_so(self, write, value):
        error = refusal(write("a.yaml", f"first: 1\nsecond: {value}\n"))
        assert "a.yaml, line 2" in error
        assert "in quotes" in error

    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("a: 1\na: 2", 'line 2: the key "a" appears twice'),
            ("a: !!python/object/apply:os.getcwd []", "no YAML tag"),
            ("a: 1\nb:\xa02\nc: 3", "Line 2 has a no-break space"),
            ("a: 1\n---\nb: 1", "line 3: this is a second document"),
            ("a: 1\nb: [“north”]", "line 2: this starts with a curly quote"),
            ("“a”: 1", "curly quote"),
            ("a: 1\nb: Lot #12", "line 2: the value ends before #1"),
            ("a: >\n  x = 1 -- why\n  AND y = 2", "a -- comment would swallow"),
            ("a: x = 1 -- why\n  AND y = 2", "a -- comment would swallow"),
            ("a: 'x = 1 -- it''s so\n  AND y = 2'", "a -- comment would swallow"),
            ('a: "x = 1\n  -- why\n  AND y = 2"', "a -- comment would swallow"),
            (f"a: [&a {'x' * 10**5}{', *a' * 3000}]", "2,000,000 values"),
            ("```yaml\na: 1\n```", "backticks"),
            ("// why\na: 1", "starts with #"),
            ("a:\n\tb: 1", "not tabs"),
            ('a: "C:\\data"', "single quotes"),
            ("a: 1\nb: \0", "line 2: not YAML"),
            ("a: &a [*a]", "names no anchor"),
            ("# nothing", "is empty"),
            ("[" * 100, "more than 32 levels"),
            ("0: &0 x\n" + "".join(f"{n + 1}: &{n + 1} [{f'*{n}, ' * 10}]\n" for n in range(9)), "2,000,000 values"),
        ],
        ids=lambda text: text[:30],
    )
    def test_a_broken_file_is_explained(self, write, text, expected):
        assert expected in refusal(write("a.yaml", text))

    def test_it_is_found_in_the_folder_but_json_comes_first(self, write, monkeypatch, caplog):
        monkeypatch.chdir(write("pipelines.yml", EXAMPLE).parent)
        watched = WatchedConfig()
        assert watched.current().path.name == "pipelines.yml"
        second = write("pipelines.json", only("a"))
        assert load_config().path.name == watched.current().path.name == "pipelines.json"
        assert caplog.text.count('The config is pipelines.json, and not "pipelines.yml"') == 1
        second.unlink()
        assert (watched.current().path.name, watched.problem) == ("pipelines.yml", None)
