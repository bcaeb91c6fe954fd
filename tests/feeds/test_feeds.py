import random
import shutil
import subprocess
import sys
from datetime import date, timedelta

import pytest

from pipelines.operations.register.maintenance import requeue_failed
from pipelines.operations.request import Step
from pipelines.runs import fault_points
from tests.feeds.roster import EXAMPLE, FIRST, OPEN
from tests.files.lifecycle import through_duckdb
from tests.support.commands import tablesync
from tests.support.site import on_postgresql, on_sqlite

CHANGES = "ASA~7~20260201~~1~6~A4 ORA~6~South ASD~9"
LATER = FIRST.replace("ASA~8~20240901~~2~5~A2", "").replace("ASA~9~20260601~~3~5~A3", "") + CHANGES.replace("ASD~9", "")


def test_versions_ends_and_the_current_person_follow_three_files(roster):
    assert roster.start() == {"created": 8}
    assert roster.rows("person") == [("1", "Oak", "Eve"), ("2", "Fir", "Gil"), ("3", "Pine", "Hal")]
    assert roster.load(2, "C", "20260120", CHANGES) == {"created": 2, "deleted": 1}
    assert roster.load(5, "F", "20260301", LATER) == {"implicitly closed": 1}

    assert roster.assignments() == [
        ("7", "2024-03-01", "2026-01-31"),
        ("7", "2026-02-01", OPEN),
        ("8", "2024-09-01", "2026-02-28"),
    ]
    assert (
        roster.site.read("outbox", "person_20260301.csv")
        == "person_id,last_name,first_name\n1,Ash,Eve\n2,Fir,Gil\n3,Pine,Hal\n"
    )
    assert (
        roster.story(2)[-1][1]
        == "assignment 8 / 2024-09-01 was implicitly closed: effective_to from empty to 2026-02-28."
    )
    assert [kind for kind, _ in roster.story(3)] == ["created", "created", "deleted"]
    assert (roster.database.staging_tables(), roster.site.orphans()) == ([], [])


def test_each_change_is_classified_and_deletes_come_before_upserts(roster):
    roster.start()
    changes = "ASA~7~20240301~~2~5~A9 ASA~8~20240901~20260131~2~5~A2 ASA~9~20260701~~3~5~A3 ASD~9"
    assert roster.load(2, "C", "20260120", changes) == {"changed": 1, "closed": 1, "deleted": 1, "created": 1}
    moved = ("changed", "assignment 7 / 2024-03-01 was changed: person_id from 1 to 2, grade from A1 to A9.")
    assert moved in roster.story(1)
    assert moved in roster.story(2)
    assert roster.assignments()[1:] == [("8", "2024-09-01", "2026-01-31"), ("9", "2026-07-01", OPEN)]


def test_a_full_file_takes_back_versions_that_it_lacks(roster):
    roster.start()
    roster.load(2, "C", "20260102", "ASA~7~20260110~~1~5~A4 ASA~8~20260301~~2~5~A5")
    kept = [record for record in FIRST.split() if not record.startswith(("ASA~8", "ASA~9"))]
    assert roster.load(3, "F", "20260301", kept) == {"deleted": 3, "implicitly closed": 1}
    assert roster.assignments() == [("7", "2024-03-01", OPEN), ("8", "2024-09-01", "2026-02-28")]


@on_postgresql
def test_a_file_again_or_shuffled_changes_nothing(roster):
    roster.start()
    before = roster.state()
    assert roster.start() is None
    assert roster.load(1, "F", "20260101", FIRST.split()[::-1]) == {}
    assert roster.state() == before

    roster.forget()
    roster.load(1, "F", "20260101", random.Random(1).sample(FIRST.split(), 8))
    assert roster.state()[:-1] == before[:-1]


@on_sqlite
def test_a_bad_file_is_refused_with_its_line_and_changes_no_table(roster):
    roster.start()
    before = roster.state()
    for sequence, kind, records, change, said in [
        (3, "C", CHANGES, str, "Line 1 has the sequence number 3, but 2 was expected"),
        (1, "C", CHANGES, str, "goes back"),
        (0, "F", CHANGES, str, "goes back"),
        (
            2,
            "C",
            CHANGES,
            lambda text: text.replace("TRL~5\n", ""),
            "ends on line 4 with no trailer TRL, so it is cut off",
        ),
        (2, "C", CHANGES, lambda text: text[:20], "Line 2 has 2 fields after ASA, which takes 6"),
        (
            2,
            "C",
            CHANGES,
            lambda text: text.replace("ASD~9\n", ""),
            "trailer on line 4 counts 5 lines, but there are 4",
        ),
        (2, "C", CHANGES, lambda text: text.replace("HDR~2", "HDR~3"), "Its name has the sequence 2, but line 1 has 3"),
        (2, "C", CHANGES, lambda text: text + text, "Line 5 has TRL among the records"),
        (2, "C", CHANGES, lambda text: text.replace("~", "|"), "Line 1 should be the header HDR"),
        (2, "C", "ORA~6~South XYZ~1", str, "Line 3 has an unknown record type. It starts with 'XYZ'"),
        (2, "X", CHANGES, str, "The kind in its name is 'X'"),
        (2, "C", "ORA~6~South PRA~4~20260230~A~B", str, "line 3: column \"effective_from\" holds '20260230'"),
        (2, "C", "ORA~~South", str, 'line 2: column "org_id" is empty'),
        (2, "C", "ORA~6~South ORA~6~West", str, "Differing rows have the key org_id=6"),
        (2, "C", "PRA~4~20260101~A~B ASA~1~20260101~~4~99~A", str, "org_id is not a key of organisation"),
    ]:
        roster.put(sequence, kind, "20260120", records, change)
        assert said in roster.site.fail("roster")
        assert roster.state() == before
    roster.put(2, "C", "20260120", CHANGES, lambda text: "\ufeff" + text.replace("ASD", "\nasd").replace("\n", "~\r\n"))
    assert roster.site.succeed("roster").rows_read == 3


@on_sqlite
def test_an_implausible_share_needs_force(roster):
    roster.load(1, "F", "20260101", ["ORA~5~North", *(f"ASA~{number}~20250101~~1~5~A" for number in range(30))])
    roster.put(2, "F", "20260201", "ORA~5~North")
    assert "lacks 30 of the 30 open rows of assignment, and maxAbsent is 0.5" in roster.site.fail("roster")
    requeue_failed(roster.site.loaded(), "roster")
    assert roster.site.succeed("roster", force=True).outcome["events"] == {"implicitly closed": 30}


def test_absent_rows_can_be_deleted_but_not_from_under_their_children(roster):
    roster.change(records={"ORA": {"absent": "delete"}, "ASA": {"absent": "leave"}})
    roster.load(1, "F", "20260101", FIRST + "ORA~6~South")
    assert roster.load(2, "F", "20260102", "ORA~5~North") == {"deleted": 1}
    roster.put(3, "F", "20260103", "ORA~6~South")
    assert "org_id is not a key of" in roster.site.fail("roster")


@on_sqlite
def test_the_command_takes_steps_and_record_types(roster):
    site = roster.site
    roster.put(1, "F", "20260101", FIRST)
    assert "--steps" in tablesync(site.folder, "ingest", "roster", "--steps", "lode", code=2).err
    tablesync(site.folder, "ingest", "roster", "--steps", "fetch,validate")
    assert [status for _, status in site.statuses()] == ["READY_FOR_INGESTION"]
    tablesync(site.folder, "ingest", "roster", "--steps", "load", "--only", "ORA,PRA")
    assert {"organisation", "person_version", "assignment"} & set(site.database.tables()) == {
        "organisation",
        "person_version",
    }


@on_sqlite
def test_steps_and_record_types_can_be_taken_apart(roster):
    site = roster.site
    roster.put(1, "F", "20260101", FIRST)
    roster.put(2, "C", "20260120", CHANGES)
    site.succeed("roster", steps=(Step.VALIDATE,))
    assert ({status for _, status in site.statuses()}, "person" in site.database.tables()) == (
        {"READY_FOR_INGESTION"},
        False,
    )
    site.succeed("roster", steps=(Step.LOAD,), only=("ora",))
    assert (len(roster.rows("organisation")), "person" in site.database.tables()) == (2, False)
    site.succeed("roster", steps=(Step.LOAD,))
    assert (len(roster.assignments()), site.paths("outbox")) == (3, [])
    site.succeed("roster", steps=(Step.EXPORT,))
    assert site.paths("outbox") == ["person_20260120.csv"]

    site.change(archives={"old": {"process": "roster"}})
    site.succeed("old")
    assert ("ORA", "6", "South", None) in through_duckdb(
        site.folder / "archive", "record_type, field_1, field_2, field_3"
    )


@on_postgresql
def test_a_file_holds_all_of_its_tables(roster, monkeypatch):
    held = []
    monkeypatch.setattr(
        fault_points,
        "listeners",
        [
            lambda point, *_: (
                point == "locked" and held.extend(roster.database.run("SELECT destination FROM tablesync_claims"))
            )
        ],
    )
    roster.start()
    assert {name.removeprefix("public.") for (name,) in held} == {
        "organisation",
        "person_version",
        "person",
        "assignment",
        "the files of roster",
    }


@on_postgresql
def test_a_kill_leaves_every_table_old_or_every_table_new(roster):
    roster.start()
    old, step = roster.state(), 0
    roster.put(2, "C", "20260120", CHANGES)
    # Each rerun has fewer steps left, so the kills pass through all of them until one comes after the commit.
    while roster.state() == old:
        assert roster.site.kill_at(step := step + 1, "roster")
    new = roster.state()
    assert (step > 12, len(new[0]), len(new[3]), len(new[4]) - len(old[4])) == (True, 2, 3, 3)
    roster.site.succeed("roster")
    assert (roster.state(), roster.site.paths("outbox")[-1], roster.database.staging_tables()) == (
        new,
        "person_20260120.csv",
        [],
    )


@pytest.mark.parametrize("seed", range(3))
def test_changes_files_end_in_the_open_records_of_the_later_full_file(roster, seed):
    chance, truth = random.Random(seed), {}

    def day():
        return f"{date(2026, 1, 1) + timedelta(chance.randint(-40, 40)):%Y%m%d}"

    def some_changes():
        deleted = {chance.randrange(25) for _ in range(3)}
        sent = {(chance.randrange(25), day()): (chance.choice(["", "", day()]), chance.randrange(3)) for _ in range(25)}
        sent = {(number, start): (end and max(start, end), grade) for (number, start), (end, grade) in sent.items()}
        for key in [key for key in truth if key[0] in deleted]:
            del truth[key]
        truth.update(sent)
        return chance.sample(records := [*records_of(sent), *(f"ASD~{number}" for number in deleted)], len(records))

    def records_of(versions):
        return [
            "ORA~5~North",
            *(f"ASA~{number}~{start}~{end}~1~5~G{grade}" for (number, start), (end, grade) in versions.items()),
        ]

    def open_records():
        return [row[:6] for row in roster.rows("assignment") if row[2] >= "2026-01-10"]

    some_changes()
    roster.put(1, "F", "20260101", records_of(truth))
    for sequence in (2, 3):
        roster.put(sequence, "C", f"2026010{sequence}", some_changes())
    roster.site.succeed("roster")
    by_changes = open_records()
    assert roster.load(4, "F", "20260110", records_of(truth)) == {}
    roster.forget()
    roster.load(4, "F", "20260110", records_of(truth))
    assert open_records() == by_changes != []


def test_fixes_override_on_every_load_are_audited_and_are_reported_when_idle(roster):
    fixes = (
        "Table;Key;Field;Value;Reason\nperson_version;2;last_name;O'Fir;Typo at the source\nassignment;99;grade;X;\n"
    )
    (roster.site.folder / "fixes.csv").write_text(fixes)
    roster.change(fixes="fixes.csv")
    roster.put(1, "F", "20260101", FIRST)
    assert "The fix in fixes.csv, line 3 matches nothing in" in roster.site.succeed("roster").outcome["notes"][0]
    assert roster.load(2, "F", "20260102", FIRST) == {"fixed": 1}
    assert roster.rows("person")[1] == ("2", "O'Fir", "Gil")
    assert roster.story(2)[-1][1].endswith(
        "was fixed: last_name from Fir to O'Fir. fixes.csv, line 2: Typo at the source."
    )

    fix = '<fix table="assignment" key="assignment_id=8 &amp; effective_from=2024-09-01" '
    fix += 'field="effective_to"><value>{}</value></fix>'
    (roster.site.folder / "fixes.xml").write_text(f"<fixes>{fix.format('soon')}</fixes>")
    roster.change(fixes="fixes.xml")
    roster.put(3, "C", "20260103", "ORA~5~North")
    assert "fixes.xml, fix 1: 'soon'" in roster.site.fail("roster")
    (roster.site.folder / "fixes.xml").write_text(f"<fixes>{fix.format('20260630')}</fixes>")
    assert roster.site.succeed("roster").outcome["events"] == {"fixed": 1, "closed": 1}
    assert roster.assignments()[1] == ("8", "2024-09-01", "2026-06-30")


CLASSIFIERS = """
from pipelines import Event

def regrade(change):
    if "grade" in change.changed:
        yield Event("regraded", f"In {change.new['effective_from'].year}")
"""


@pytest.mark.parametrize(("kept", "events"), [(["builtin"], {"changed": 2, "regraded": 1}), ([], {"regraded": 1})])
def test_classifiers_are_added_or_take_the_place_of_ours(roster, kept, events):
    (roster.site.folder / "rules.py").write_text(CLASSIFIERS)
    roster.change(records={"ASA": {"events": {"classifiers": [*kept, "rules:regrade"]}}})
    roster.start()
    assert roster.load(2, "C", "20260102", "ASA~7~20240301~~1~5~B1 ASA~8~20240901~~3~5~A2") == events
    assert roster.story(1)[-1][1] == "assignment 7 / 2024-03-01, regraded: grade from A1 to B1. In 2024."


def test_the_example_runs_as_its_readme_says(tmp_path):
    shutil.copy(EXAMPLE / "pipelines.json", tmp_path)
    subprocess.run([sys.executable, EXAMPLE / "make_files.py", "10", tmp_path / "inbox"], check=True)
    runs = tablesync(tmp_path, "ingest", "roster", "--json").objects
    assert [run["events"] for run in runs] == [{"created": 32}, {"created": 2, "deleted": 1}, {"implicitly closed": 1}]
    assert (
        "Assignment 1004: Closed, with 28 February 2026 as its last day. The file is a full one, and does not list it."
        in tablesync(tmp_path, "audit", "person", "4").out
    )


@on_sqlite
def test_the_warnings_of_a_lookups_file_reach_the_run(roster):
    (roster.site.folder / "costs.csv").write_text("id,centre\n5,\n")
    source = {"type": "file", "path": "costs.csv"}
    lookup = {"type": "lookup", "source": source, "on": {"org_id": "id"}, "take": {"centre": "centre"}}
    roster.change(records={"ORA": {"transformers": [lookup]}})
    roster.put(1, "F", "20260101", "ORA~5~North")
    assert roster.site.succeed("roster").warnings[0].startswith('lookup: costs.csv: There is no value in "centre"')
