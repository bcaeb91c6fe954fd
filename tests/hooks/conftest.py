import pytest

from tests.support.gate import fill_orders
from tests.support.project import Project


@pytest.fixture
def project(request, tmp_path, new_database):
    project = Project(tmp_path, new_database("sqlite"), new_database(getattr(request, "param", "sqlite")))
    fill_orders(project.source, 3)
    return project
