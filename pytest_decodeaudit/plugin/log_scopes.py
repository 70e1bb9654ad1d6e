"""Keep each entry of the run's log for as long as the test or the fixture that made it lasts."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ..common.run_log import RunLog


class LogScopes:
    """What a module logs as it is imported lasts for the whole run."""

    def __init__(self, log: RunLog) -> None:
        self._log = log

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            with self._log.writing_to(item):
                return (yield)
        finally:
            self._log.end(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        try:
            with self._log.writing_to(fixturedef):
                return (yield)
        except BaseException:
            self._log.end(fixturedef)  # it gives no figures, and fails each test that uses it
            raise

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._log.end(fixturedef)
