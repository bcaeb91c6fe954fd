"""A driver that answers from a script, and writes down the statements that it is sent."""

import pyodbc
import pytest

from tests.tsql.transcript import Listener, Transcript


@pytest.fixture
def transcript():
    return Transcript()


@pytest.fixture
def server(transcript, monkeypatch):
    listener = Listener(transcript, {}, "libtdsodbc.so")
    monkeypatch.setattr(pyodbc, "connect", lambda *_, **__: listener)
    return listener
