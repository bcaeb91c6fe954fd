"""Spans, slots and blackouts. In 2026 Chicago skips 02:00 on 8 March and repeats 01:00 on 1 November."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.config.base import format_span, parse_span
from pipelines.config.schedule import ScheduleConfig, blackout_end

CHICAGO = "America/Chicago"


def utc(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)


def slots(schedule, after, count, zone=CHICAGO):
    found = [after]
    for _ in range(count):
        found.append(schedule.next_slot(found[-1], zone))
    return found[1:]


@pytest.mark.parametrize(
    ("text", "seconds"), [("00:00:01", 1), ("-1:30:00", -5400), ("-2.03:04:05", -183845), ("36:00:00", 129600)]
)
def test_a_span_is_read(text, seconds):
    assert parse_span(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["01:00", "7", 7, "-7d", "00:60:00", "00:00:01.5", "1.-01:00:00", "999999.00:00:00"])
def test_any_other_span_is_refused(text):
    with pytest.raises(ValueError, match=r"\[d.\]hh:mm:ss"):
        parse_span(text)


@given(st.integers(-(10**9), 10**9))
def test_a_span_is_written_as_it_is_read(seconds):
    assert parse_span(format_span(timedelta(seconds=seconds))).total_seconds() == seconds


def test_three_names_imply_a_mode(file):
    schedules = {name: {"every": "01:00:00"} for name in ("Mass", "daily", "hourly")}
    orders = file.orders({"schedule": {**schedules, "weekly": {"cron": "0 0 * * 0", "mode": "MASS"}}})
    assert [schedule.mode for schedule in orders.schedule.values()] == ["mass", "incremental", "incremental", "mass"]


def test_every_counts_from_the_epoch_and_ignores_the_zone():
    schedule = ScheduleConfig(every="06:00:00")
    assert schedule.latest_slot(utc("03-08 11:59:59.9"), CHICAGO) == utc("03-08 06:00")
    assert slots(schedule, utc("03-08 06:00"), 2) == [utc("03-08 12:00"), utc("03-08 18:00")]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "03-07 00:00", ["03-07 08:30", "03-08 08:00", "03-09 07:30"]),
        ("30 1 * * *", "10-31 00:00", ["10-31 06:30", "11-01 06:30", "11-02 07:30"]),
        ("0 * * * *", "03-08 06:30", ["03-08 07:00", "03-08 08:00", "03-08 09:00"]),
        ("0 * * * *", "11-01 05:30", ["11-01 06:00", "11-01 07:00", "11-01 08:00"]),
    ],
    ids=["skipped time runs at the change", "repeated time runs once", "hourly in spring", "hourly in autumn"],
)
def test_cron_across_clock_changes(cron, after, expected):
    assert slots(ScheduleConfig(cron=cron), utc(after), 3) == list(map(utc, expected))


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *", "0 2 * * 0", "0 * * * *", "*/20 1-3 * * *", "0 0 * * *"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        (CHICAGO, "03-08 08:00"),
        (CHICAGO, "11-01 07:00"),
        ("Europe/Paris", "10-25 01:00"),
        ("Chile/Continental", "09-06 04:00"),
    ],
)
def test_the_latest_and_the_next_slot_agree_around_a_clock_change(cron, zone, change):
    schedule = ScheduleConfig(cron=cron)
    series = slots(schedule, utc(change) - timedelta(days=8), 220, zone)
    for step in range(-18, 19):
        for now in (utc(change) + timedelta(minutes=10 * step, seconds=early) for early in (0, -0.5)):
            assert schedule.latest_slot(now, zone) == max(slot for slot in series if slot <= now), now
            assert schedule.next_slot(now, zone) == min(slot for slot in series if slot > now), now


@pytest.mark.parametrize(
    ("hours", "now", "end"),
    [
        (["08:00-17:30"], "01-05 13:59:59", None),
        (["08:00-17:30"], "01-05 14:00", "01-05 23:30"),
        (["08:00-17:30"], "01-05 23:29:59.9", "01-05 23:30"),
        (["08:00-17:30"], "01-05 23:30", None),
        (["22-6"], "01-06 05:00", "01-06 12:00"),
        (["22-6"], "01-06 07:00", "01-06 12:00"),
        (["8-12", "12-24"], "01-05 15:00", "01-06 06:00"),
        (["22-6"], "03-08 05:00", "03-08 11:00"),
        (["01:00-02:30"], "03-08 07:30", "03-08 08:00"),
        (["22-6"], "11-01 04:00", "11-01 12:00"),
        (["00:00-01:30"], "11-01 06:15", "11-01 06:30"),
        (["00:00-01:30"], "11-01 07:15", "11-01 07:30"),
        (["0-24"], "01-05 12:00", "01-07 12:00"),
    ],
)
def test_a_blackout_follows_the_wall_clock(hours, now, end):
    assert blackout_end(hours, utc(now), CHICAGO) == (end and utc(end))


@pytest.mark.parametrize("hours", ["8-8", "24-1", "8-25", "8am-5pm", "08:60-09:00"])
def test_other_hours_are_refused(file, hours):
    assert file.problem(connections={"erp": {"blackout": hours}}).startswith("connections.erp.blackout.0: should be")
