import pytest

from beat_schedule import build_beat_schedule
from tests.config.conftest import pipeline

HOURLY = {"hourly": {"every": "01:00:00"}}


def shop(group=None, **lines):
    pipelines = {"Orders": pipeline("orders"), "Lines": pipeline(**{"table": "lines", **lines})}
    return {"pipelines": pipelines, "groups": {"sales": {"pipelines": ["orders", "LINES"], **(group or {})}}}


def test_the_default_schedule_starts_the_group_and_not_its_members(file):
    sections = shop(schedule={"often": {"every": "00:05:00", "mode": "incremental"}})
    sections["pipelines"]["Items"] = pipeline("items")
    config = file.load(defaults={"schedule": HOURLY}, **sections)
    assert config.members_of("sales") == ["Orders", "Lines"]
    assert set(build_beat_schedule(config)) == {"sales.hourly", "Lines.often", "Items.hourly"}


def test_a_glob_takes_the_pipelines_that_it_matches(file):
    sections = shop({"pipelines": ["*ERS", "l?nes", "Orders"], "tags": ["north"]})
    sections["pipelines"]["Items"] = pipeline("items")
    config = file.load(**sections)
    assert config.members_of("sales") == ["Orders", "Lines"]
    assert [name for name, entry in config.pipelines.items() if entry.has_tag("north")] == ["Orders", "Lines"]


def test_a_glob_cannot_take_more_members_than_a_list(file):
    many = {"t${n}": pipeline("t${n}", forEach={"n": list(range(501))})}
    assert "matches 501 pipelines" in file.problem(pipelines=many, groups={"all": {"pipelines": "t*"}})


def test_the_health_of_a_member_comes_from_itself_then_its_group_then_the_defaults(file):
    sections = shop({"health": {"maxFailures": 2, "maxRejects": 2}}, health={"maxRejects": 3})
    health = (
        file.load(defaults={"health": {"maxFailures": 1, "staleAfter": "01:00:00"}}, **sections)
        .pipelines["Lines"]
        .health
    )
    assert (health.max_rejects, health.max_failures, health.stale_after.seconds) == (3, 2, 3600)


def test_dependencies_reach_through_a_group_in_both_directions(file):
    sections = shop(dependsOn=["Orders", "Items"])
    sections["pipelines"] |= {"Items": pipeline("items"), "Report": pipeline("report", dependsOn="Orders")}
    config = file.load(**sections)
    assert config.in_run_order(["Report", "sales", "Items"], "mass") == ["Items", "sales", "Report"]
    assert config.predecessors("Items", "deletes") == ["sales", "Lines", "Report"]


@pytest.mark.parametrize(
    ("sections", "problem"),
    [
        (shop({"pipelines": ["Orders", "Line"]}), 'groups.sales.pipelines: no pipeline "Line". Did you mean "Lines"?'),
        (shop({"health": {"maxFailures": "many"}}), "groups.sales.health.maxFailures: "),
        (shop({"pipelines": ["Orders", "x*"]}), 'groups.sales.pipelines: no pipeline "x*".'),
        (shop() | {"groups": {"a": {"pipelines": "Lines"}, "b": {"pipelines": "*"}}}, '"a" too. Narrow the glob'),
        (shop({"pipelines": []}), "groups.sales.pipelines: "),
        (shop({"pipelines": ["Orders"] * 501}), "500"),
        (shop(source={"connection": "cms"}), 'the source of "Lines" is cms, and that of "Orders" is jde'),
        (shop(destination={"connection": "cms"}), 'the destination of "Lines" is cms'),
        (shop({"schedule": HOURLY}, schedule=HOURLY), 'pipelines.Lines.schedule.hourly: its group "sales" has that'),
        (shop({"schedule": {"often": {"every": "00:05:00"}}}), 'groups.sales.schedule: "often" needs a "mode"'),
        (shop({"checks": [{"type": "sql", "query": "SELECT 1 FROM {line}"}]}), "{line} is no member. Did you mean"),
        (shop() | {"groups": {"orders": {"pipelines": "Lines"}}}, "groups.orders: pipelines has that name too"),
        (shop() | {"groups": {"a": {"pipelines": "Lines"}, "b": {"pipelines": "Lines"}}}, 'in the group "a" too'),
        (shop() | {"groups": {"sales": ["Orders", "Lines"]}}, "groups.sales: "),
    ],
)
def test_a_group_that_cannot_work_is_refused(file, sections, problem):
    assert problem in file.problem(**sections)


def test_two_members_cannot_fill_one_table(file):
    problems = file.error(**shop(table="orders")).problems
    assert "groups.sales.pipelines: 2 members fill orders. Keep one of them in the group" in problems


def test_a_lookup_of_another_member_is_warned_of(file):
    lookup = {"type": "lookup", "table": "orders", "on": {"order_id": "id"}, "take": {"note": "order_note"}}
    [warning] = file.warnings(**shop(transformers=[lookup]))
    assert warning.startswith("pipelines.Lines.transformers.0: looks up orders as it was before the run")
