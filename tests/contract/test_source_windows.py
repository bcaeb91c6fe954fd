"""Every source selects the same rows for a window."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.contract.sourcing import (
    WINDOW,
    assert_arrived,
    dialect,
    every_end,
    every_source,
    execute,
    fill,
    fill_columns,
    ids,
    insert,
    selected,
    sources_with,
)
from tests.contract.writing import counts, mark_of
from tests.support.dialects import Feature

HALF_OPEN = "v >= :since AND v < :until"
CLOSED = "v BETWEEN :since AND :until"
AROUND_MIDNIGHT = ["2026-03-30 23:59:59", "2026-03-31", "2026-03-31 00:00:00", "2026-04-01", "2026-04-01 00:00:00"]


def fill_moments(source, declared, texts):
    """An engine that takes text gets each moment as it is written here."""
    takes_text = dialect(source).has(Feature.TEXT_AS_DATE)
    fill(source, declared, texts if takes_text else map(datetime.fromisoformat, texts))


@pytest.fixture
def worker_in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


@every_end
@pytest.mark.usefixtures("worker_in_new_york")
def test_a_wall_clock_time_that_spring_skips_is_kept_and_selected(project, source):
    stamps = [datetime(2026, 3, 8, 2, 29) + timedelta(minutes=minutes) for minutes in (0, 1, 31)]
    fill(source, "timestamp", stamps)
    project.change(settings={"timezone": "America/Chicago"})
    query = "SELECT * FROM orders WHERE v >= :since"
    execute(project, query, since="2026-03-08 02:30", chunking={"column": "v", "rows": 1})
    assert_arrived(project, [[stamp] for stamp in stamps[1:]], first=2)


@every_end
def test_rows_stamped_at_or_before_the_last_start_arrive_once(project, source):
    def reach_back(offset):
        query = f"SELECT * FROM orders WHERE {HALF_OPEN}"
        project.pipeline(query=query, source={"parameters": WINDOW}, syncModes={"incremental": {"minDtOffset": offset}})

    def last_start():
        return mark_of(project).replace(tzinfo=None)

    fill(source, "timestamp", [datetime(2020, 1, 1)])
    reach_back("00:00:00")
    project.sync()
    insert(source, [(2, last_start()), (3, last_start() - timedelta(microseconds=1))])
    assert counts(project.sync("incremental")) == (1, 0, 0)
    assert ids(project) == [1, 2]

    reach_back("-00:10:00")
    insert(source, [(4, last_start() - timedelta(minutes=5))])
    assert counts(project.sync("incremental")) == (2, 0, 0)
    assert counts(project.sync("incremental")) == (0, 0, 0)
    assert ids(project) == [1, 2, 3, 4]


@every_end
def test_a_zero_stamp_and_a_second_change_on_one_day_arrive(project, source):
    today = datetime.now(UTC)
    julian = (today.year - 1900) * 1000 + today.timetuple().tm_yday
    fill_columns(source, {"status": "varchar(9)", "upmj": "numeric(6,0)"}, [("never", 0), ("first", julian)])
    project.pipeline(
        query="SELECT * FROM orders WHERE upmj >= :since",
        source={"parameters": {"minDt": {"name": ":since", "format": "jdeJulian"}}},
        syncModes={"incremental": {"minDtOffset": "-01:00:00", "updateWhen": "source.upmj >= target.upmj"}},
    )
    project.sync()

    source.run("UPDATE orders SET status = 'second' WHERE id = 2")
    assert project.sync("incremental").rows_read == 1
    assert_arrived(project, [("never", 0), ("second", julian)])


def assert_open_window_holds_everything(project, declared):
    sql = dialect(project.source)
    last = "9999-12-31T23:59:59.999999" if sql.has(Feature.END_OF_TIME) else "9999-12-31 23:59:59.999998"
    fill_moments(project.source, declared, ["0001-01-01", "2026-03-31 10:00:00", last])
    assert selected(project, HALF_OPEN) == [1, 2, 3]
    day, first, final = map(sql.day_of.format, ("v", ":since", ":until"))
    assert selected(project, f"id < 3 AND {day} BETWEEN {first} AND {final}") == [1, 2]


def assert_midnight_is_one_moment(project, declared):
    fill_moments(project.source, declared, AROUND_MIDNIGHT)
    window = {"since": date(2026, 3, 31), "until": date(2026, 4, 1)}
    assert selected(project, HALF_OPEN, **window) == [2, 3]
    assert selected(project, CLOSED, **window) == [2, 3, 4, 5]


ends = pytest.mark.parametrize("check", [assert_open_window_holds_everything, assert_midnight_is_one_moment])


@every_source
@ends
def test_the_ends_of_a_window_on_timestamps(project, check):
    check(project, "timestamp")


@sources_with(Feature.TEXT_AS_DATE)
@ends
def test_the_ends_of_a_window_on_text(project, check):
    check(project, "varchar(30)")


@sources_with(Feature.DATE)
def test_a_window_that_starts_within_a_day_takes_that_day_of_a_date_column(project, source):
    fill(source, "date", [date(2026, 3, 30), date(2026, 3, 31), date(2026, 4, 1)])
    window = {"since": "2026-03-31 14:00", "until": "2026-04-01 14:00"}
    assert selected(project, HALF_OPEN, **window) == [2]
    assert selected(project, ":since <= orders.v AND v <= :until", **window) == [2, 3]
    assert selected(project, HALF_OPEN) == [1, 2, 3]


@every_source
def test_a_window_against_numbers_fails_rather_than_select_nothing(project, source):
    fill(source, "bigint", [1774951200])
    project.pipeline(query="SELECT * FROM orders WHERE v >= :since", source={"parameters": WINDOW})
    assert ":since is a date, but" in project.failure()
    execute(project, f"SELECT id FROM (SELECT id, {dialect(source).from_epoch} AS v FROM orders) o WHERE v >= :since")
    assert ids(project) == [1]


@sources_with(Feature.INSTANT, Feature.INSTANT_COMPARISON)
def test_a_window_meets_a_zoned_column_as_an_instant(project, source):
    # Both are 01:30 in Chicago.
    earlier, later = (datetime(2026, 11, 1, hour, 30, tzinfo=UTC) for hour in (6, 7))
    fill(source, "timestamptz", [earlier - timedelta(seconds=1), earlier, later])
    project.change(settings={"timezone": "America/Chicago"})
    assert selected(project, "v >= :since", since=earlier) == [2, 3]
    assert selected(project, CLOSED, since=later) == [3]
    assert selected(project, HALF_OPEN) == [1, 2, 3]
