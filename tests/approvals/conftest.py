import pytest


@pytest.fixture(autouse=True)
def _forget_retries(request):
    """The flaky plugin keeps one log for all runs in a process, and prints it after each."""
    yield
    if plugin := request.config.pluginmanager.get_plugin("flaky"):
        plugin.PLUGIN.stream.seek(0)
        plugin.PLUGIN.stream.truncate()
