"""The rows of a table of completions, and which model and decoder drew each of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from statistics import multimode

from ..common.digests import digest
from ..common.rows import Fields, Row, column_name, id_text
from ..decoders.decoder import Decoder
from ..errors import InputError
from .source import SampleSet

MODEL_COLUMNS = ("model", "model_name", "modelname", "model_id", "modelid")


class TableRows(list[Row]):
    """The distinct rows of a table. `records` are its lines, one for each draw."""

    def __init__(self, rows: Iterable[Row], records: Sequence[Fields], decoders: int) -> None:
        super().__init__(rows)
        self._records, self.has_several_decoders = records, decoders > 1
        # Not a field of a log's documents: the log of another tool is of one model.
        names = {column_name(str(name)) for name in set().union(*records)}
        self.model_columns = [name for name in MODEL_COLUMNS if name in names]

    def model_of(self, cells: Fields) -> tuple[str, ...]:
        return tuple(_model_name(cells, column) for column in self.model_columns)

    def require_one_model(self, samples: SampleSet) -> tuple[()]:
        """Refuse samples of several models, since a good one's would dilute a bad one's."""
        for column in self.model_columns:
            if len(names := {_model_name(one.row.fields, column) for one in samples} - {""}) > 1:
                raise InputError(
                    f"These completions are of {len(names):,} models, and a figure is of one. Add "
                    f'where={{"{column}": ...}}, or use rates(by="{column}"). If the column '
                    f"{column} only describes the prompts, rename it."
                )
        return ()

    @cached_property
    def digest(self) -> str:
        """Of its cells as text, in any order, so that a copy in another format has the same."""
        lines = (
            sorted((str(name), id_text(cell)) for name, cell in r.items() if cell is not None)
            for r in self._records
        )
        return digest(sorted(digest([pair for pair in line if pair[1]]) for line in lines))


def _model_name(cells: Fields, column: str) -> str:
    """The model in this column, spelled as `where` compares it."""
    cell = cells.written.get(column)
    return "" if cell is None else id_text(cell).casefold()


def gaps(
    rows: TableRows,
    indices: Sequence[int],
    makers: Sequence[tuple[tuple[str, ...], Decoder]],
    unequal_draws: bool,
) -> Iterator[str]:
    """Why a table is partial, from each draw's row, model and decoder. What was lost may be bad."""
    counts: dict[tuple[tuple[str, ...], Decoder], Counter[int]] = defaultdict(Counter)
    for maker, index in zip(makers, indices, strict=True):
        counts[maker][index] += 1
    if len(counts) > 1 and (lacking := _lacking_rows(rows, counts)):
        yield f'{lacking} Add each missing completion, with finish "error" if it was lost.'
    # A prompt that comes again, as in a log of traffic, gives one row more draws, and loses none.
    short = (own for own in counts.values() if min(own.values()) < max(multimode(own.values())))
    if (uneven := next(short, None)) and not unequal_draws:
        yield (
            f"Its rows have from {min(uneven.values()):,} to {max(uneven.values()):,} draws, as "
            'when draws are dropped. Add each lost one with finish "error", and give '
            "equal prompts that are separate rows their own ids. If the numbers were fixed before "
            "drawing, pass unequal_draws=True."
        )


def _lacking_rows(
    rows: TableRows, counts: dict[tuple[tuple[str, ...], Decoder], Counter[int]]
) -> str:
    # By prompt, since a table may number its lines and not its rows.
    prompts = [digest(row.prompt) for row in rows]
    asked = {maker: Counter(prompts[at] for at in own) for maker, own in counts.items()}
    of_model: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    of_table = Counter[str]()
    for (model, _), own in asked.items():
        of_model[model] |= own
        of_table |= own
    # Models that share no prompt were given different tasks.
    share_prompts = sum(map(len, of_model.values())) > len(of_table)
    for (model, decoder), own in asked.items():
        if own.total() < (whole := (of_table if share_prompts else of_model[model]).total()):
            name = f"The model {model[0]:.60} under {decoder}" if len(of_model) > 1 else decoder
            return f"{name} has completions of only {own.total():,} of {whole:,} rows."
    return ""
