"""Filter, order and shard the collected tests, and keep account of what was left out."""

from __future__ import annotations

import hashlib
from collections.abc import Generator
from typing import Any

import pytest

from .complete_selection import left_out
from .scope import CollectionLog
from .state import BASELINE_FIXTURES, PROJECT, axes_of, is_audit, project_of, wants_verdict


class Selection:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.log = config, CollectionLog(config)
        config.pluginmanager.register(self.log, "decodeaudit-collectionlog")
        # Fields of the report's `Run`, as plain values that a worker can send to the controller.
        self.account: dict[str, Any] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        option = self.config.option
        has_audits = any(is_audit(item) for _, item in self.log.items)
        if not (has_audits or wants_verdict(self.config) or option.audit_plan):
            return
        if option.audit_only or option.audit_plan:
            self._keep(items, [item for item in items if is_audit(item) and self._matches(item)])
        self._sort_by_model(items)
        self.account = self._account(items)
        if option.audit_shard:
            self._keep_shard(items, *option.audit_shard)
        self.account["assigned"] = len({item.nodeid for item in items})
        self._announce(items)
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["decodeaudit"] = self.account

    def _keep_shard(self, items: list[pytest.Item], index: int, count: int) -> None:
        # Neighbours share a model and a task, so few shards record the same evidence.
        ordered = sorted(
            items, key=lambda i: (*map(str, map(axes_of(i).get, ("model", "task"))), i.nodeid)
        )
        mine = set(ordered[(index - 1) * len(items) // count : index * len(items) // count])
        self._keep(items, [item for item in items if item in mine])

    def _announce(self, items: list[pytest.Item]) -> None:
        """Tell the project what the tests will ask for, so that it can record that in one pass."""
        for item in items:
            axes = axes_of(item)
            if "task" not in axes:
                continue
            project, task = project_of(self.config), axes["task"]
            if "decoder" in axes and ".." not in axes["decoder"]:
                project.expected[task][axes["decoder"]] = None
            if "mapping" in axes:
                project.expected_mappings[task][axes["mapping"]] = None
            if BASELINE_FIXTURES & {*getattr(item, "fixturenames", ())}:
                project.paired[task, axes.get("decoder"), axes.get("mapping")] = None

    def _matches(self, item: pytest.Item) -> bool:
        axes, wanted = axes_of(item), self.config.option.audit_only
        return all((axis, axes.get(axis)) in wanted for axis, _ in wanted)

    def _keep(self, items: list[pytest.Item], kept: list[pytest.Item]) -> None:
        chosen = set(kept)
        self.config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = kept

    def _sort_by_model(self, items: list[pytest.Item]) -> None:
        if project := self.config.stash.get(PROJECT, None):
            order = sorted(project.config.models, key=lambda name: name != project.config.baseline)
            places = {name: place for place, name in enumerate(order)}
            items.sort(key=lambda item: places.get(axes_of(item).get("model", ""), -1))

    def _account(self, items: list[pytest.Item]) -> dict[str, Any]:
        node_ids, selected = sorted({item.nodeid for item in items}), self.log.ids_of(items)
        account = {
            "selection": hashlib.sha256("\n".join(node_ids).encode()).hexdigest(),
            "selected": len(node_ids),
            "deselected_audits": len(self.log.listing().audits.keys() - selected),
            "left_off": self._left_off(items),
        }
        if wants_verdict(self.config) or self.config.option.audit_usage:
            account |= left_out(self.config, self.log, selected)
        return account

    def _left_off(self, items: list[pytest.Item]) -> dict[str, list[str]]:
        """For each model, the selected tests whose fixtures it cannot serve."""
        project = self.config.stash.get(PROJECT, None)
        left_off: dict[str, list[str]] = {}
        for function in sorted({item.nodeid.partition("[")[0] for item in items}):
            for model in project.left_off.get(function, ()) if project else ():
                left_off.setdefault(model, []).append(function)
        return left_off
