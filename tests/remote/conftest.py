import pytest

from tests import scripted
from tests.remote.mock_engine import SCRIPT


@pytest.fixture(scope="session")
def chain_model(tmp_path_factory):
    """The mock engine's chain as a local model."""
    return scripted.build(tmp_path_factory.mktemp("models") / "chain", SCRIPT)
