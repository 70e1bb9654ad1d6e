"""Packs: Parquet files of many rows that are written once, in a folder for each key.

Work is saved by adding a pack, so a kill or a full disk cannot harm what is there. Where two packs
hold the same thing, the one with the later name counts.
"""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import AuditError, EvidenceError
from .files import check_header, damage, require_key, write_atomically, write_failure
from .folder import Store
from .formats import NewerFormatError, stamp

_HEADER = "decodeaudit"
# The checksum is that of the whole file, with this in its own place.
_BLANK = "0" * 64
_NUMBERED = f"{'[0-9]' * 8}-*"


@dataclass(frozen=True, eq=False)
class Pack:
    path: Path
    kind: str
    version: int
    key: Mapping[str, Any]
    provenance: Mapping[str, Any]
    run: str
    content: Any

    @staticmethod
    def open(path: Path, kind: str | None = None, key: Mapping[str, Any] | None = None) -> Pack:
        """Verify a file. With `key`, it must have been recorded for exactly that."""
        try:
            data = path.read_bytes()
        except OSError as error:
            raise EvidenceError(f"Cannot read {path}: {error.strerror}.") from None
        try:
            metadata = pq.read_metadata(pa.BufferReader(data)).metadata or {}
            header = json.loads(metadata.get(_HEADER.encode(), "null"))
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damage(path, f"{error!s:.100}") from None
        if header is None and kind is not None:
            raise damage(path, "it has no header of ours")
        kind = check_header(path, header, kind, lambda: _checksum(data, str(header["sha256"])))
        require_key(path, header["key"], key)
        described = (header[name] for name in ("version", "key", "provenance", "run", "content"))
        return Pack(path, kind, *described)

    @property
    def number(self) -> int:
        """Its place in the order in which its folder was written."""
        return int(self.path.name[:8])

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            with pq.ParquetFile(self.path) as file:
                return file.read(None if columns is None else list(columns), use_threads=False)
        except OSError as error:
            raise EvidenceError(f"Cannot read {self.path} any more: {error}. Run again.") from None


def is_foreign_parquet(path: Path) -> bool:
    """Whether it is sound Parquet that we did not write. What cannot be read may be ours."""
    try:
        return _HEADER.encode() not in (pq.read_metadata(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


def _checksum(data: bytes, stated: str) -> str:
    return hashlib.sha256(_replace_last(data, stated, _BLANK)).hexdigest()


def _replace_last(data: bytes, old: str, new: str) -> bytes:
    before, _, after = data.rpartition(old.encode())
    return before + new.encode() + after


class PackFolder:
    """One reader's view of the packs of one key. `upgrade` converts or drops an old one."""

    def __init__(
        self,
        store: Store,
        path: Path,
        kind: str,
        key: Mapping[str, Any],
        upgrade: Callable[[Pack], Pack | None],
    ) -> None:
        self.store, self.path, self.kind, self.key = store, path, kind, key
        self._upgrade = upgrade
        self._seen: set[Path] = set()

    def new_packs(self) -> list[Pack]:
        """The verified packs that have appeared since the last call, earliest first."""
        packs = []
        for path in self._paths():
            if path not in self._seen:
                pack = self._open(path)
                self._seen.add(path)
                if pack and self.store.stands(pack.run) and (pack := self._upgrade(pack)):
                    packs.append(pack)
        return packs

    def _paths(self) -> list[Path]:
        return sorted(self.path.glob(f"{_NUMBERED}.parquet"))

    def _open(self, path: Path) -> Pack | None:
        try:
            return Pack.open(path, self.kind, self.key)
        except AuditError as error:
            if not self.store.refresh or isinstance(error, NewerFormatError):
                raise
        try:
            # Out of sight, or it would block the next run too.
            path.replace(path.with_name(f".{path.stem}.damaged"))
        except FileNotFoundError:
            pass
        except OSError as error:
            raise write_failure(path, error) from None
        return None

    def add(self, table: pa.Table, provenance: Mapping[str, Any], content: Any = None) -> None:
        described = {"key": self.key, "provenance": provenance, "run": self.store.run}
        header = stamp(self.kind) | described | {"content": content, "sha256": _BLANK}
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, table.schema, compression="zstd") as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({_HEADER: json.dumps(header)})
        data = sink.getvalue().to_pybytes()
        signed = _replace_last(data, _BLANK, hashlib.sha256(data).hexdigest())
        # A count orders packs, since the clocks of machines that share a store may differ.
        number = 1 + max((int(path.name[:8]) for path in self._paths()), default=0)
        write_atomically(self.path / f"{number:08}-{uuid.uuid4().hex[:12]}.parquet", signed)
