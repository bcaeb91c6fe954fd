"""Gives the Oracle stand-in the routines that a snapshot calls."""

from contextlib import contextmanager

# The stand-in has no SCN. A package of the login's own goes before Oracle's, and shows that the calls are well-formed.
ROUTINES = {
    "FUNCTION get_system_change_number RETURN NUMBER": "RETURN 9007199254740993",
    "PROCEDURE enable_at_system_change_number(query_scn NUMBER)": "NULL",
    "PROCEDURE disable": "NULL",
}


@contextmanager
def flashback(oracle):
    """The stand-in shows a package to every user, so it is dropped again."""
    oracle.run(f"CREATE PACKAGE dbms_flashback AS {'; '.join(ROUTINES)}; END;")
    bodies = " ".join(f"{head} IS BEGIN {body}; END;" for head, body in ROUTINES.items())
    oracle.run(f"CREATE PACKAGE BODY dbms_flashback AS {bodies} END;")
    try:
        yield
    finally:
        oracle.run("DROP PACKAGE dbms_flashback")
