import pytest

from tests.backfill.history import History
from tests.support.project import Project


@pytest.fixture
def new_history(tmp_path, new_database):
    def create(*values, engine="sqlite", **options):
        return History(Project(tmp_path, new_database(engine), new_database(engine)), *values, **options)

    return create


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def engine(request):
    return request.param
