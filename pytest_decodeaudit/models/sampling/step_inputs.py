"""What the device needs to know about each row in one step, sent as a single table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...common.arrays import padded
from ...decoders.penalties import History
from .requests import Tokens


@dataclass(frozen=True)
class StepInputs:
    table: Tensor  # (R, columns) float64, which holds token ids exactly
    layout: Mapping[str, slice]

    @staticmethod
    def upload(
        device: torch.device, seen: Sequence[tuple[Tokens, Tokens]] = (), **columns: Any
    ) -> StepInputs:
        """`columns` are named as the properties below. `seen` has each prompt and its output."""
        if seen:
            columns["history"] = padded([[*prompt, *output] for prompt, output in seen])
            columns["prompt_lengths"] = [len(prompt) for prompt, _ in seen]
            columns["lengths"] = [len(prompt) + len(output) for prompt, output in seen]
        layout, parts, width = {}, [], 0
        for name, values in columns.items():
            if values is not None:
                parts.append(np.array(values, np.float64).reshape(len(values), -1))
                layout[name] = slice(width, width + parts[-1].shape[1])
                width = layout[name].stop
        return StepInputs(torch.as_tensor(np.concatenate(parts, 1), device=device), layout)

    def take(self, rows: Tensor | slice) -> StepInputs:
        return StepInputs(self.table[rows], self.layout)

    def _floats(self, name: str) -> Tensor:
        return self.table[:, self.layout[name]]

    def _integers(self, name: str) -> Tensor:
        return self._floats(name)[:, 0].long()

    @property
    def places(self) -> Tensor:
        """(R,) where each row lies in the model's batch."""
        return self._integers("places")

    @property
    def previous_tokens(self) -> Tensor:
        return self._integers("previous_tokens")

    @property
    def drawn_by(self) -> Tensor:
        return self._integers("drawn_by")

    @property
    def tokens(self) -> Tensor | None:
        """(R,) the tokens to score, or None where they are to be drawn."""
        return self._integers("tokens") if "tokens" in self.layout else None

    @property
    def uniforms(self) -> Tensor:
        """(R, 2)"""
        return self._floats("uniforms")

    @property
    def posterior(self) -> Tensor:
        """(R, pool) log-probability of each pool decoder, given the output so far."""
        return self._floats("posterior")

    @property
    def history(self) -> Tensor:
        """(R, longest) ids of prompt and output, padded with 0."""
        return self._floats("history").long()

    def counted(self, history: History) -> Tensor:
        """(R, longest) mask of the tokens that a penalty counts."""
        places = torch.arange(self._floats("history").shape[1], device=self.table.device)
        lengths = self._floats("lengths")
        counted = places < lengths
        if not history.prompt:
            counted &= places >= self._floats("prompt_lengths")
        if history.window:
            counted &= places >= lengths - history.window
        return counted
