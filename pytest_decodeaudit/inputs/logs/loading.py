"""Tell what a file of completions is, and make samples of it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...common.current_run import current_run
from ...common.digests import file_digest
from ...common.provenance import Origin, SampleFile
from ...decoders.decoder import Decoder
from ...errors import InputError
from ...estimation.samples import Samples
from ...sources.completions import CompletionTable, parse_drawer
from ...sources.task import Unfinished
from ..tables import JSON_LINES, TABLES, Wanted, has_a_value_per_line, read_table
from ..text_files import read_json, refuse_lfs_pointer, suffix_of, unreadable
from .inspect_log import is_inspect, read_inspect
from .lm_eval_results import is_results
from .lm_eval_samples import is_lm_eval, read_lm_eval
from .log import Log, read_plain
from .settings import decoder_notes, decoder_of

SUFFIXES = (*TABLES, *JSON_LINES, ".json", ".parquet", ".eval")
_COLUMNS = Wanted(("prompt", "completion"), "the columns prompt and completion")


def load_samples(
    path: str | os.PathLike[str],
    decoder: str | Decoder | None = None,
    *,
    filter: str | None = None,
    unfinished: Unfinished = "unknown",
    unequal_draws: bool = False,
) -> Samples:
    """Samples from a table, an lm-eval samples file or an Inspect log, with its scores as fields.

    `decoder` says what drew them where the file does not, and must agree with what it does say.
    `filter` picks one of lm-eval's, and makes each document one draw with that filter's scores.
    `unequal_draws` states that a table's rows were meant to have different numbers of draws.
    """
    try:
        return load(Path(path), decoder, filter, unfinished, unequal_draws)[1]
    except InputError as error:
        # Without the readers' frames, whose arguments pytest would print, with any key in them.
        raise InputError(str(error)) from None


def load(
    path: Path,
    decoder: str | Decoder | None = None,
    chosen_filter: str | None = None,
    unfinished: Unfinished = "unknown",
    unequal_draws: bool = False,
) -> tuple[Log, Samples]:
    sha256 = _digest(path)
    log = _read(path, chosen_filter)
    if _digest(path) != sha256:
        raise InputError(f"{path} changed while it was read. Wait until it is written.")
    if chosen_filter is not None and log.kind != "lm-eval log":
        raise InputError(f"{path} is no lm-eval log, so it has no filters. Leave `filter` out.")
    drawer, notes = None if decoder is None else parse_drawer(decoder), log.notes
    if log.settings:
        drawer = decoder_of(log.settings, drawer, str(path))
        notes = [*dict.fromkeys(decoder_notes(log.settings, drawer)), *notes]
    run = current_run()
    name, gaps = run.relative(path), " ".join([*log.gaps, *_copied_draws(log)])
    files = [SampleFile(name, sha256, log.kind, log.model, gaps)]
    if results := log.results_file:
        files.append(SampleFile(run.relative(results), _digest(results), "lm-eval results"))
    run.loaded_digests.update(file.sha256 for file in files)
    origin = Origin(name, sha256, notes=[f"{name}: {note}" for note in notes], files=tuple(files))
    table = CompletionTable(
        log.completions, drawer, unfinished, origin, unequal_draws=unequal_draws
    )
    return log, Samples(table)


def _digest(path: Path) -> str:
    try:
        refuse_lfs_pointer(path)
        return file_digest(path)
    except OSError as error:
        raise unreadable(path, error) from None


def _read(path: Path, chosen_filter: str | None) -> Log:
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. Give one of {', '.join(SUFFIXES)}.")
    is_one_document = suffix == ".json" and not has_a_value_per_line(path)
    document = read_json(path) if is_one_document else None
    if suffix == ".eval" or is_inspect(document):
        return read_inspect(path)
    if is_results(document):
        raise InputError(
            f"{path} holds only lm-eval's totals. Give a samples_<task>_<time>.jsonl from beside "
            "it, which lm-eval writes with --log_samples."
        )
    table = read_table(path, _COLUMNS)
    is_log = is_lm_eval(table.records[0][1])
    return read_lm_eval(table, chosen_filter) if is_log else read_plain(table)


def _copied_draws(log: Log) -> Iterator[str]:
    """A server that is sent one seed again gives the same reply, which is no further draw."""
    if not any(settings.is_seeded and not settings.is_greedy for settings in log.settings):
        return
    replies = defaultdict(list)
    for completion in log.completions:
        if completion.record["finish"] != "error":
            replies[completion.record["id"]].append(str(completion.record["completion"]))
    repeated = [texts for texts in replies.values() if len(texts) > 1]
    copies = sum(len(set(texts)) == 1 for texts in repeated)
    if 2 * copies > len(repeated):
        yield (
            f"Every request had one seed, and in {copies:,} of {len(repeated):,} rows the further "
            "draws are copies of the first. Run it without a seed, or with one draw of each row."
        )
