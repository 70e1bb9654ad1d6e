from contextlib import ExitStack

import pytest

from benchmarks.loopback import answering
from pytest_decodeaudit import Model
from tests import scripted
from tests.remote.mock_engine import SCRIPT


@pytest.fixture(scope="session")
def chain_model(tmp_path_factory):
    """The mock engine's chain as a local model."""
    return scripted.build(tmp_path_factory.mktemp("models") / "chain", SCRIPT)


@pytest.fixture
def listen():
    """Starts a server for the rest of the test, and gives its address."""
    pytest.importorskip("openai")
    with ExitStack() as stack:
        yield lambda respond: stack.enter_context(answering(respond))


@pytest.fixture
def served(listen):
    def model(respond, engine="vllm", **options):
        return Model("served", endpoint=listen(respond), revision="1", engine=engine, **options)

    return model
