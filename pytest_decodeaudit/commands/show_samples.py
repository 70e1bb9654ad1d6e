"""decodeaudit show, for a table of completions or another tool's log."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

from ..common.reasons import counted
from ..inputs.logs.loading import load
from ..sources.table_rows import MODEL_COLUMNS


def describe_samples(path: Path) -> Iterator[str]:
    log, samples = load(path)
    (file, *others), draws = samples.origin.files, samples.draws
    yield from [f"{path}: {file.kind}", f"sha256: {file.sha256}"]
    yield from (f"read with: {other}" for other in others)
    models = dict.fromkeys(
        str(one.record[name])
        for one in log.completions
        for name in MODEL_COLUMNS
        if one.record.get(name)
    )
    yield f"model: {file.model or ', '.join(models)[:200] or 'not stated'}"
    yield f"decoder: {', '.join(decoder.id for decoder in samples.drawn_with)}"
    yield f"rows: {len(np.unique(draws.row_index)):,}"
    cut, failed = (sum(one.finish == finish for one in draws) for finish in ("length", "error"))
    yield f"draws: {len(draws):,}, of which {cut:,} cut and {failed:,} failed or unscored"
    yield "scores:" if log.scores else "scores: none"
    unit = "row" if log.settings else "draw"
    for name, values in log.scores.items():
        yield f"  {name}: mean {fmean(values):.6g} over {counted(len(values), unit)}"
    if file.partial:
        yield f"whole: no, it is partial. {file.partial}"
    else:
        yield "whole: yes" if log.settings else "whole: a table does not say"
    yield from (note.removeprefix(f"{file.path}: ") for note in samples.origin.notes)
