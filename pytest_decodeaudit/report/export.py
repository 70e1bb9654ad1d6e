"""Gather the judged draws that tests send, and write them as one file."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ..checks.export import COLUMNS, table_of
from ..store.files import atomically


class DrawExport:
    """Parts wait on disk, since a run may judge more text than memory holds."""

    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the run
        self._starts: list[tuple[str, int]] = []

    def add(self, test: str, parts: Iterable[str]) -> None:
        for part in parts:
            self._starts.append((test, self._spool.tell()))
            self._spool.write(f"{part}\n".encode())

    def write(self, path: Path) -> None:
        with atomically(path) as stream:
            if path.suffix.lower() == ".parquet":
                self._write_parquet(stream)
            else:
                self._write_lines(stream)

    def close(self) -> None:
        self._spool.close()

    def _tables(self) -> Iterator[pa.Table]:
        """In an order that does not depend on who ran the tests."""
        for _, start in sorted(self._starts):
            self._spool.seek(start)
            yield table_of(self._spool.readline())

    def _write_parquet(self, stream: BinaryIO) -> None:
        with pq.ParquetWriter(stream, COLUMNS, compression="zstd") as writer:
            for table in self._tables():
                writer.write_table(table)

    def _write_lines(self, stream: BinaryIO) -> None:
        for table in self._tables():
            for row in table.to_pylist():
                for name in ("fields", "calls", "messages", "state"):
                    row[name] = row[name] and json.loads(row[name], parse_constant=str)
                stream.write(f"{json.dumps(row)}\n".encode())


def is_ours(path: Path) -> bool:
    """Later releases add columns at the end."""
    ours = COLUMNS.names[: COLUMNS.names.index("calls")]
    with suppress(OSError, ValueError, TypeError, pa.ArrowException):
        if path.suffix.lower() == ".parquet":
            return bool(pq.read_schema(path).names[: len(ours)] == ours)
        with path.open("rb") as stream:
            return bool(list(json.loads(stream.readline()))[: len(ours)] == ours)
    return False
