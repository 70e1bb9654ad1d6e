import pytest

from tests.reports import helpdesk


@pytest.fixture
def desk(project):
    pytest.importorskip("bandit")
    return helpdesk.write(project)
