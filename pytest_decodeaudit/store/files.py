"""Versioned, checksummed files, written atomically. Nothing here is ever unpickled."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ..common.digests import digest
from ..errors import EvidenceError
from ..inputs.text_files import refuse_lfs_pointer
from .formats import check_stamp, stamp

_used: set[Path] | None = None


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, whatever happens to this process."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from None


def write_atomically(path: Path, content: bytes) -> None:
    with atomically(path) as stream:
        stream.write(content)


def write_failure(path: Path, error: OSError) -> EvidenceError:
    return EvidenceError(
        f"Could not write {path}: {error.strerror}. Finished work is kept. "
        "Free some space or fix the folder's permissions, then run again."
    )


@dataclass(frozen=True, eq=False)
class Record:
    """One stored file: .safetensors with arrays, or .json without."""

    kind: str
    key: Mapping[str, Any]
    provenance: Mapping[str, Any]
    run: str = ""
    content: Any = None
    arrays: Mapping[str, Any] = field(default_factory=dict)
    version: int | None = None  # of a record that was read

    def write(self, path: Path) -> None:
        header = stamp(self.kind) | {
            "key": self.key,
            "provenance": self.provenance,
            "run": self.run,
        }
        if path.suffix == ".json":
            header["content"] = self.content
            signed = header | {"sha256": _checksum(header, {})}
            write_atomically(path, (json.dumps(signed, sort_keys=True) + "\n").encode())
            return
        packed = np.frombuffer(zlib.compress(json.dumps(self.content).encode()), np.uint8)
        arrays = {name: np.ascontiguousarray(a) for name, a in self.arrays.items()}
        arrays["content"] = packed
        metadata = json.dumps(header | {"sha256": _checksum(header, arrays)}, sort_keys=True)
        write_atomically(path, safetensors.numpy.save(arrays, {"decodeaudit": metadata}))

    @staticmethod
    def is_ours(path: Path) -> bool:
        """Whether a .safetensors file has our header, unlike a model's weights."""
        with suppress(SafetensorError), safe_open(path, "numpy") as stored:
            return "decodeaudit" in (stored.metadata() or {})
        return True  # so that reading it reports the damage

    @staticmethod
    def read(path: Path, kind: str | None = None, key: Mapping[str, Any] | None = None) -> Record:
        """Read and verify a file. With `key`, it must have been recorded for exactly that."""
        try:
            header, arrays = _load(path)
        except OSError as error:
            raise EvidenceError(f"Cannot read {path}: {error.strerror or error}.") from None
        except (SafetensorError, ValueError, TypeError) as error:
            raise damage(path, str(error)) from None
        kind = check_header(path, header, kind, lambda: _checksum(header, arrays))
        require_key(path, header["key"], key)
        note_use(path)
        content = (
            json.loads(zlib.decompress(arrays.pop("content"))) if arrays else header["content"]
        )
        key, provenance, run = header["key"], header["provenance"], header["run"]
        return Record(kind, key, provenance, run, content, arrays, header["version"])


def check_header(path: Path, header: Any, kind: str | None, checksum: Callable[[], str]) -> str:
    """Return the file's kind. The sum comes first, or damage could pass for a newer version."""
    if not (isinstance(header, dict) and "sha256" in header):
        check_stamp(path, header, kind)  # which names a file that is not ours
        raise damage(path, "it has no checksum")
    if header["sha256"] != checksum():
        raise damage(path, "its checksum is wrong")
    return check_stamp(path, header, kind)


class DamagedError(EvidenceError):
    """A file of ours that does not hold what was written."""


def damage(path: Path, reason: str) -> EvidenceError:
    refuse_lfs_pointer(path)
    return DamagedError(f"{path} is damaged: {reason}. {_remedy(path)}")


def require_key(path: Path, found: Mapping[str, Any], wanted: Mapping[str, Any] | None) -> None:
    if wanted is not None and (changed := changed_fields(found, wanted)):
        raise EvidenceError(
            f"{path} is stale: it was recorded for another {', '.join(changed)}. {_remedy(path)}"
        )


def _remedy(path: Path) -> str:
    if path.suffix == ".parquet":
        return (
            "Restore it from version control, or move it out of the store: only what this pack "
            "held is then recorded again."
        )
    return "Restore it from version control, or to record it again, move it or use --audit-refresh."


def changed_fields(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return sorted(
        name for name in {*one, *other} if digest(one.get(name)) != digest(other.get(name))
    )


def _load(path: Path) -> tuple[Any, dict[str, Any]]:
    if path.suffix == ".json":
        return json.loads(path.read_bytes()), {}
    with safe_open(path, "numpy") as stored:
        header = json.loads((stored.metadata() or {}).get("decodeaudit", "null"))
        return header, {name: stored.get_tensor(name) for name in stored.keys()} if header else {}  # noqa: SIM118


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
    layout = {name: (str(array.dtype), array.shape) for name, array in arrays.items()}
    unsigned = {name: value for name, value in header.items() if name != "sha256"}
    total = hashlib.sha256(digest([unsigned, layout]).encode())
    for name in sorted(arrays):
        total.update(arrays[name].tobytes())
    return total.hexdigest()


def start_tracking() -> set[Path]:
    """From now on, the set returned gains every file that is relied on."""
    global _used
    _used = set()
    return _used


def note_use(path: Path) -> None:
    if _used is not None:
        _used.add(path.resolve())
