import pytest

from tests.feeds.roster import Roster


@pytest.fixture
def roster(site):
    return Roster(site)
