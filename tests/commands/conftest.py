import pytest

from tests.support.gate import fill_orders
from tests.support.project import Project


@pytest.fixture
def project(tmp_path, new_database):
    project = Project(tmp_path, new_database("sqlite"), new_database("sqlite"))
    fill_orders(project.source, 40)
    project.pipeline(chunking={"rows": 10})
    return project
