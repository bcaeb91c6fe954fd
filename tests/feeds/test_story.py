"""The history of one person or thing, in the words of the audit page and of `tablesync audit`."""

import pytest

from pipelines.audit import words
from pipelines.audit.story import story_of
from tests.contract.writing import OLD, create, refill
from tests.feeds.roster import FIRST
from tests.support.site import on_sqlite

ABSENT = "The file is a full one, and does not list it."
WITHOUT_8 = FIRST.replace("ASA~8~20240901~~2~5~A2", "")


def told(site, key, entity="person", loads=slice(-1, None)):
    story = story_of(site.loaded(), entity, str(key))
    entries = [entry for load in story.loads[loads] for entry in load.entries]
    return [" ".join([f"{entry.subject}:", entry.text, *entry.why]) for entry in entries]


def test_each_kind_of_change_says_what_from_when_and_why(roster):
    roster.start()
    assert told(roster.site, 1) == [
        "Person 1: Added with last name Oak and first name Eve, from 1 March 2024.",
        "Person 1: Last name changed from Oak to Ash, from 10 February 2026.",
        "Assignment 7: Added with org ID 5 and grade A1, from 1 March 2024.",
    ]
    changes = "ASA~7~20240301~20260131~1~5~A1 ASA~7~20260201~~1~5~B1 ASA~8~20240901~~2~5~ ASD~9 ASA~9~20260701~~3~5~A3"
    roster.load(2, "C", "20260120", changes)
    assert [told(roster.site, key) for key in (1, 2, 3)] == [
        ["Assignment 7: Grade changed from A1 to B1, from 1 February 2026."],
        [
            "Assignment 8: Grade corrected from A2 to no value, from 1 September 2024. "
            "The file has other values for a version that was already recorded."
        ],
        ["Assignment 9: Start date corrected from 1 June 2026 to 1 July 2026."],
    ]
    roster.load(3, "C", "20260301", "ASA~7~20260215~~1~5~B2 ASA~8~20240901~20260331~2~5~ ASD~9")
    assert [told(roster.site, key) for key in (1, 2, 3)] == [
        [
            "Assignment 7: Grade changed from B1 to B2, from 15 February 2026. "
            "Backdated: it came in the file dated 1 March 2026."
        ],
        ["Assignment 8: Closed, with 31 March 2026 as its last day. The file gives this end date."],
        [
            "Assignment 9: The version from 1 July 2026, with org ID 5 and grade A3, was deleted. "
            "The file has a delete record for it."
        ],
    ]
    roster.load(4, "C", "20260501", "ASA~8~20260601~~2~5~ ASA~7~20260201~~1~5~B0")
    assert told(roster.site, 1)[0].endswith(
        "The version from 1 February 2026 is followed by one from 15 February 2026."
    )
    assert told(roster.site, 2) == ["Assignment 8: Reopened, from 1 June 2026. It had ended on 31 March 2026."]


def test_an_assignment_that_moves_to_another_person_and_back_is_in_both_histories(roster):
    roster.start()
    roster.load(2, "C", "20260120", "ASA~7~20260201~~2~5~B1 ASA~7~20260301~~2~5~B2 ASA~77~20260201~~2~5~B1")
    assert told(roster.site, 1) == ["Assignment 7: Passed to person 2, from 1 February 2026."]
    assert told(roster.site, 2)[:2] == [
        "Assignment 7: Taken over from person 1, with org ID 5 and grade B1, from 1 February 2026.",
        "Assignment 7: Grade changed from B1 to B2, from 1 March 2026.",
    ]
    roster.load(3, "C", "20260320", "ASA~7~20260401~~1~5~B2")
    back = "Assignment 7: Taken over from person 2, with org ID 5 and grade B2, from 1 April 2026."
    assert told(roster.site, 1) == [back]
    assert told(roster.site, 2) == ["Assignment 7: Passed to person 1, from 1 April 2026."]
    events = story_of(roster.site.loaded(), "person", "1").events
    assert [event.event.entity_key for event, _ in events] == ["1"] * 4


@on_sqlite
def test_a_leaver_who_returns_and_events_with_no_stored_reason(roster):
    roster.start()
    roster.load(2, "F", "20260301", WITHOUT_8.replace("ASA~9~20260601~~3~5~A3", ""))
    closed = [f"Assignment 8: Closed, with 28 February 2026 as its last day. {ABSENT}"]
    assert told(roster.site, 2) == closed
    assert told(roster.site, 3)[0].endswith(f"was deleted. {ABSENT}")
    roster.load(3, "C", "20260302", "ASA~8~20240901~~2~5~A2 ASD~7")
    roster.database.run("UPDATE tablesync_event_sets SET reason = NULL, file_id = NULL")
    assert told(roster.site, 2, loads=slice(1, None)) == [
        *closed,
        "Assignment 8: Reopened. It had an end date of 28 February 2026, and the file lists it with none.",
    ]
    assert told(roster.site, 1)[0].endswith("was deleted. The file has a delete record for it.")
    assert told(roster.site, 3)[0].endswith("was deleted. The reason was not recorded.")


@on_sqlite
def test_a_data_fix_is_one_entry_with_its_reason(roster):
    roster.start()
    fixes = "table,key,field,value,reason\nperson_version,2,last_name,Firth,Typo\nassignment,8,effective_to,20260630,\n"
    (roster.site.folder / "fixes.csv").write_text(fixes)
    roster.change(fixes="fixes.csv")
    roster.load(2, "C", "20260102", "ORA~5~North")
    name, end = told(roster.site, 2)
    assert name.startswith("Person 2: Last name changed by a data fix from Fir to Firth, from 1 September 2024. The")
    assert name.endswith(": Typo.")
    assert end.startswith("Assignment 8: Effective to changed by a data fix from no value to 30 June 2026")


@on_sqlite
@pytest.mark.parametrize("kept", [["builtin"], pytest.param([], marks=pytest.mark.slow)])
def test_a_classifier_adds_its_words_to_the_entry(roster, kept):
    rules = (
        "from pipelines import Event\ndef regrade(change):\n    if change.changed: yield Event('regraded', 'Agreed')"
    )
    (roster.site.folder / "story_rules.py").write_text(rules)
    roster.change(records={"ASA": {"events": {"classifiers": [*kept, "story_rules:regrade"]}}})
    roster.start()
    roster.load(2, "F", "20260301", WITHOUT_8.replace("A1", "B1"))
    [regraded], [closed] = told(roster.site, 1), told(roster.site, 2)
    assert regraded.startswith("Assignment 7: Grade corrected from A1 to B1")
    assert closed.endswith(f"{ABSENT} Regraded: Agreed.")


@on_sqlite
@pytest.mark.parametrize(
    ("mode", "why"),
    [
        ("mass", "The load replaced the table's rows, and did not bring this one."),
        ("deletes", "It was not found in the source."),
        ("repair", "It was not found in the source. A repair found that the table differed from the source."),
    ],
)
@pytest.mark.slow
def test_a_pipeline_says_why_a_row_went(site, mode, why):
    create(site.database, rows=OLD)
    site.pipeline(destination={"table": "copy"}, events=True, history=True, lineageColumn="run_id")
    site.sync()
    refill(site.database, OLD[1:])
    site.sync(mode)
    refill(site.database, OLD)
    site.sync()
    assert told(site, 1, "copy", slice(None)) == [
        "Copy 1: Added with status old.",
        f"Copy 1: Deleted, with status old. {why}",
        "Copy 1: Added again with status old.",
    ]
    site.database.run("UPDATE tablesync_event_sets SET reason = NULL")
    assert told(site, 1, "copy", slice(1, 2))[0].endswith("The reason was not recorded." if mode == "mass" else why)


@pytest.mark.slow
def test_a_key_is_found_as_people_type_it_and_two_keys_are_never_mixed(site):
    keys = ["00123", "77", "077", "Zoë_1", "ab", "AB ", "5,x"]
    create(site.database, "id text, status text", [(key, f"of {number}") for number, key in enumerate(keys)])
    site.pipeline(destination={"table": "copy"}, events=True)
    site.sync()
    config = site.loaded()
    for typed, key in {"123": "00123", "077": "077", "77": "77", " ZOË_1": "Zoë_1", "05, X": "5,x"}.items():
        story = story_of(config, "Copy", typed)
        assert [entry.new["id"] for load in story.loads for entry in load.entries] == [key]
        assert (story.notice is None) == (typed == key)
    for typed, similar in {"0077": ["077", "77"], "Ab": ["AB ", "ab"], "12": [], "%": []}.items():
        story = story_of(config, "copy", typed)
        assert (story.loads, [key for _, key in story.suggestions]) == ([], similar)
        assert story.notice == f'There are no events for copy "{typed}".'


@on_sqlite
@pytest.mark.slow
def test_a_hashed_key_is_found_by_its_hash_alone(site):
    create(site.database, rows=OLD)
    hashing = {"type": "hash", "columns": ["id"], "key": "sixteen characters or more"}
    site.pipeline(destination={"table": "copy"}, events=True, transformers=[hashing])
    site.sync()
    hashed = site.database.run("SELECT id FROM copy")[0][0]
    assert told(site, hashed.upper(), "copy") == [f"Copy {hashed}: Added with status old."]
    assert told(site, 1, "copy") == []


@on_sqlite
def test_a_cursor_stays_out_of_the_words_and_a_flagged_row_is_reopened(site):
    create(site.database, "id integer, status text, revision integer", [(1, "old", 1), (2, "old", 2)])
    site.pipeline(destination={"table": "copy"}, events=True, syncModes={"deletes": {"flagColumn": "gone"}})
    source = {"connection": site.loaded().pipelines["Orders"].source.connection, "table": "orders"}
    site.change(pipelines={"Orders": {"source": {**source, "changes": {"type": "cursor", "column": "revision"}}}})
    site.sync()
    site.database.run("ALTER TABLE copy ADD gone boolean")
    for rows, mode in [([(2, "old", 2)], "deletes"), ([(1, "new", 3), (2, "old", 2)], "incremental")]:
        refill(site.database, rows)
        site.sync(mode)
    assert told(site, 1, "copy", slice(None)) == [
        "Copy 1: Added with status old.",
        "Copy 1: Flagged as deleted, with status old. It was not found in the source.",
        "Copy 1: Reopened, and status changed from old to new. It is in the source again.",
    ]


def test_names_and_values_read_as_words():
    assert [words.name(name) for name in ("org_id", "OrgId", "LAST_NAME")] == ["org ID", "org ID", "last name"]
    values = [None, "", "no value", "a ", "2026-02-30", "2026-02-01 04:05:06"]
    shown = ["no value", "empty text", "'no value'", "'a '", "2026-02-30", "1 February 2026 04:05:06"]
    assert list(map(words.value, values)) == shown
