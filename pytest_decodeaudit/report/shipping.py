"""Say so when no audited decoder is the one that a model ships."""

from __future__ import annotations

from collections.abc import Iterator

from ..decoders.engines import ENGINES
from ..decoders.shipped import is_range, parse_declared, shipped, shipped_engine
from ..errors import InputError
from .schema import Report


def shipping_notes(report: Report) -> Iterator[str]:
    configs = {e.model: e.provenance.get("generation_config") for e in report.evidence}
    for model, config in configs.items():
        entries = (*report.findings, *report.measurements)
        ids = {
            e.decoder for e in entries if e.model == model and e.decoder and not is_range(e.decoder)
        }
        if not isinstance(config, dict) or not ids or any(map(shipped_engine, ids)):
            continue
        measured = list(map(parse_declared, ids))
        engines = [e for e in ENGINES if any(d.engine == e for d in measured)] or ["transformers"]
        for engine in engines:
            try:
                default = shipped(config, engine)
            except InputError as error:
                yield f"The decoder that {model} ships was not measured: {error}"
                break
            if not any(map(default.same_distribution, measured)):
                yield f"The decoder that {model} ships was not measured. It is {default.expansion}."
