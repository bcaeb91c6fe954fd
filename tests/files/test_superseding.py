"""A corrected or later file takes the place of a failed one, and a file that nothing covers stays failed."""

import re

import pytest

from pipelines.errors import UsageError
from pipelines.operations.ingest.recovery import Recovery
from pipelines.operations.register.maintenance import requeue_failed
from pipelines.operations.retry import retry_request
from tests.files.lifecycle import MERGES, REPLACES, arrivals, deliver, feed, follow, held, problems, rows
from tests.support.commands import tablesync
from tests.support.site import on_sqlite

slow = pytest.mark.slow


def retry(site, fixed=None, **asked):
    if fixed:
        [failed] = [file for file in site.files() if file.status == "FAILED"]
        site.put(failed.path, rows(fixed), "failed")
    requeue_failed(site.loaded(), "prices")
    return site.run("prices", **asked)[-1]


@on_sqlite
def test_a_corrected_file_supersedes_the_failed_one_and_health_clears(site):
    feed(site)
    deliver(site, "prices_1.csv", "1=10 2=x")
    assert "1 file set aside" in problems(site)
    run = deliver(site, "prices_1.csv", "1=10 2=20")

    old, new = site.files()
    assert (old.status, old.details["superseded_by"], problems(site), run.warnings) == ("SUPERSEDED", new.id, "", [])
    assert old.reason.startswith(f"prices_1.csv (file {new.id}) is its correction. prices_1.csv, line 3")
    assert (site.read("trash", old.path), site.paths("failed"), site.orphans()) == (rows("1=10 2=x"), [], [])
    with pytest.raises(UsageError, match="no failed run"):
        retry_request(site.loaded(), "prices", local=True)
    assert held(site) == "1=10 2=20"


@on_sqlite
@pytest.mark.parametrize(
    ("kind", "files", "statuses", "table", "warned"),
    [
        # The correction drops the bad row, adds a column, or is the whole of a file that was cut off or unreadable.
        pytest.param({}, ["a:1=1 2=x", "a:1=1"], "SI", "1=1", "may lack the rest", marks=slow),
        pytest.param({}, ["a:id,day\n1,\n2,\n", "a:1=1 2=2"], "SI", "1=1 2=2", "", marks=slow),
        pytest.param({}, ["a:9=9", "a:id,day,price\n1,,1\n2,", "a:1=1 2=2"], "ISI", "1=1 2=2 9=9", "", marks=slow),
        pytest.param({}, ["a:", "a:1=1"], "SI", "1=1", "no rows could be compared", marks=slow),
        pytest.param({}, ["a:1=1 2=x", "b:1=1 2=x", "a:1=1 2=2"], "SSI", "1=1 2=2", "", marks=slow),
        # One name for each day's rows.
        ({}, ["a:1=1 2=x", "a:3=3 4=4"], "FI", "3=3 4=4", "lacks or changes 1 of its 1 valid row"),
        ({}, ["a:9=9", "a:1=1 2=x", "a:1=1 2=2"], "ISI", "1=1 2=2 9=9", ""),
        pytest.param({}, ["a:9=9", "a:", "a:1=1"], "IFI", "1=1 9=9", "stays failed", marks=slow),
        (MERGES, ["a:9=9", "a:1=1 2=x", "a:1=1 3=3"], "IFI", "1=1 3=3 9=9", "stays failed"),
        pytest.param({}, ["a:9=9", "a:ident,day,cost\n1,,1\n", "a:2=2"], "IFI", "2=2 9=9", "stays failed", marks=slow),
        # Later files under other names.
        pytest.param({}, ["1:1=1 2=x", "2:1=1 2=2"], "FI", "1=1 2=2", "", marks=slow),
        (MERGES, ["1:1=1 2=x", "2:1=5 2=6"], "SI", "1=5 2=6", ""),
        pytest.param(MERGES, ["1:1=1 x=2", "2:1=5 2=6"], "FI", "1=5 2=6", "", marks=slow),
        pytest.param(MERGES, ["1:day,price\n,1\n", "2:1=5"], "FI", "1=5", "", marks=slow),
        (REPLACES, ["1:1=x", "2:", "3:5=5"], "SSI", "5=5", ""),
        pytest.param(REPLACES, ["1:1=x", "2:2=x", "1:1=1"], "SFI", "1=1", "", marks=slow),
        # A correction that comes after newer rows.
        (REPLACES, ["1:1=x", "2:1=2", "1:1=1"], "SIS", "1=2", "came too late"),
        pytest.param(MERGES, ["1:1=1 2=x", "2:1=5", "1:1=1 2=2"], "FIF", "1=5", "", marks=slow),
        pytest.param(MERGES, ["1:1=1 2=x", "2:3=3", "1:1=1 2=2"], "SII", "1=1 2=2 3=3", "", marks=slow),
    ],
)
def test_a_failed_file_is_superseded_only_on_evidence(site, kind, files, statuses, table, warned):
    feed(site, **kind)
    for file in files:
        name, text = file.split(":")
        run = deliver(site, f"prices_{name}.csv", text)
    assert ("".join(status[0] for status in arrivals(site).split()), held(site)) == (statuses, table)
    assert (bool(problems(site)), site.orphans()) == ("F" in statuses, [])
    warnings = " ".join(one for one in run.warnings if "(file " in one)
    assert warned in warnings if warned else not warnings


@on_sqlite
@pytest.mark.parametrize(
    ("failed", "later", "status"),
    [
        ("1=1 2=x", "1=5 2=6 3=7", "SUPERSEDED"),
        pytest.param("1=x 50=1", "1=5", "FAILED", marks=slow),
        pytest.param("1=x 50=1", "1=5 50=1", "FAILED", marks=slow),
    ],
)
def test_a_file_that_replaces_a_part_covers_only_rows_within_that_part(site, failed, later, status):
    feed(site, load={"prePurge": True, "purgeWhere": "id < 10"})
    deliver(site, "prices_1.csv", failed)
    deliver(site, "prices_2.csv", later)
    assert arrivals(site) == f"{status} INGESTED"
    if status == "FAILED":
        assert "would replace the rows of prices_2.csv" in retry(site, "1=1 50=1").error
    assert held(site) == later


@on_sqlite
@slow
def test_a_retry_overwrites_newer_rows_only_with_force(site):
    feed(site, **MERGES)
    deliver(site, "prices_1.csv", "1=1 2=x")
    deliver(site, "prices_2.csv", "1=5")
    error = retry(site, "1=1 2=2").error
    assert ("would overwrite 1 row of prices_2.csv" in error, held(site)) == (True, "1=5")
    follow(site, error, "files retry")
    follow(site, error, "ingest")
    assert (held(site), problems(site)) == ("1=1 2=2", "")


@on_sqlite
@slow
def test_update_when_lets_a_retry_add_what_is_not_outdated(site):
    feed(site, **MERGES, load={"updateWhen": "source.price > target.price"})
    deliver(site, "prices_1.csv", "1=1 2=x")
    deliver(site, "prices_2.csv", "1=5")
    retry(site, "1=1 2=2")
    assert (held(site), problems(site)) == ("1=5 2=2", "")


@on_sqlite
@slow
def test_a_retry_does_not_double_the_rows_of_a_correction_under_another_name(site):
    feed(site)
    deliver(site, "prices_1.csv", "1=1 2=x")
    deliver(site, "prices_1_fixed.csv", "1=1 2=2")
    feed(site, maxRejected=1)
    error = retry(site).error
    assert ("would double 1 row of prices_1_fixed.csv" in error, held(site)) == (True, "1=1 2=2")
    follow(site, error, "files skip")
    site.succeed("prices")
    assert (arrivals(site), problems(site), site.orphans()) == ("SKIPPED INGESTED", "", [])


@on_sqlite
@slow
def test_a_copy_of_a_failed_file_loads_once_and_one_of_a_superseded_file_does_not(site):
    feed(site)
    deliver(site, "prices_1.csv", "1=1 2=x")
    deliver(site, "prices_2.csv", "3=3 4=x")
    deliver(site, "prices_2.csv", "3=3 4=4")
    feed(site, maxRejected=1)
    deliver(site, "prices_3.csv", "1=1 2=x")
    assert "would double 1 row" in deliver(site, "prices_4.csv", "3=3 4=x").error
    assert (arrivals(site), held(site)) == ("SUPERSEDED SUPERSEDED INGESTED INGESTED FAILED", "1=1 3=3 4=4")


@on_sqlite
@slow
def test_the_user_names_a_correction_and_purges_what_it_superseded(site):
    feed(site)
    deliver(site, "prices.csv", "1=1 2=x")
    assert "Ingest the correction first" in tablesync(site.folder, "files", "supersede", "*", "--by", "b", code=2).err
    [warning] = deliver(site, "prices.csv", "3=3").warnings
    assert re.search(r"files supersede [0-9a-f]{12} --by", problems(site))
    follow(site, warning, "files supersede")
    [old] = tablesync(site.folder, "files", "--status", "SUPERSEDED", "--json").objects
    assert (old["supersededBy"], problems(site)) == (site.files()[1].id, "")
    assert "prices.csv is superseded" in tablesync(site.folder, "files", "retry", "prices.csv", code=2).err
    tablesync(site.folder, "files", "purge", "--set-aside", "prices.csv")
    assert (site.paths("trash"), site.orphans(), held(site)) == ([], [], "3=3")


@on_sqlite
@pytest.mark.parametrize("retried", [pytest.param(False, marks=slow), True])
def test_a_register_that_holds_a_failed_file_beside_its_correction_comes_right(site, monkeypatch, retried):
    feed(site)
    with monkeypatch.context() as patch:
        patch.setattr(Recovery, "settle", lambda _: None)
        deliver(site, "prices_1.csv", "1=1 2=x")
        deliver(site, "prices_1.csv", "1=1 2=2")
    assert arrivals(site) == "FAILED INGESTED"
    feed(site, maxRejected=1)
    run = retry(site) if retried else site.succeed("prices")
    assert (run.status, arrivals(site), held(site), problems(site)) == (
        "succeeded",
        "SUPERSEDED INGESTED",
        "1=1 2=2",
        "",
    )


@on_sqlite
@slow
def test_nothing_is_superseded_by_name_while_the_failed_area_is_gone(site):
    feed(site)
    deliver(site, "prices.csv", "1=1 2=x")
    (site.folder / "failed").rename(site.folder / "away")
    [warning] = deliver(site, "prices.csv", "3=3").warnings
    assert ("could not be compared" in warning, arrivals(site)) == (True, "FAILED INGESTED")
