"""The files that make up a GGUF model, and the digests that identify it."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ..common.current_run import current_run
from ..common.digests import digest, file_digest
from ..common.provenance import Snapshot
from ..errors import EvidenceError, InputError
from ..inputs.text_files import refuse_lfs_pointer
from .model_files import Stamps, stamp_of

_PART = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.I)
_NAMED = "server_args: "
# The template lies after the vocabulary, which takes a few megabytes.
_METADATA_BYTES = 2**26


def is_gguf(source: str) -> bool:
    return source.lower().endswith(".gguf")


class GgufFiles:
    """A model's file or its parts, and the files that its `server_args` name."""

    def __init__(self, source: str, server_args: Sequence[str], root: Path) -> None:
        self.source, self._args, self._root = source, list(server_args), root
        self.path = root / Path(source).expanduser()

    @cached_property
    def _parts(self) -> list[Path]:
        parts = _parts_of(self.path)
        if parts[0] != self.path:
            raise InputError(f"{self.source} is a later part of a model. Give {parts[0].name}.")
        for part in parts:
            if not part.is_file():
                raise InputError(f"There is no file {part}. Check `source`.")
            refuse_lfs_pointer(part)
            with part.open("rb") as stream:
                if stream.read(4) != b"GGUF":
                    raise InputError(f"{part} is no GGUF file. Convert or copy it again.")
        return parts

    def _files(self) -> dict[str, Path]:
        """The model's go by their place, so that a copy under another name is the same model."""
        count = len(self._parts)
        files = {
            f"part {at} of {count}" if count > 1 else "the file": part
            for at, part in enumerate(self._parts, 1)
        }
        return files | dict(self._named_by(self._args))

    def _named_by(self, server_args: Sequence[str]) -> Iterator[tuple[str, Path]]:
        """An argument may list several, each with a scale, as in a.gguf:0.5,b.gguf:1."""
        for argument in server_args:
            for name in dict.fromkeys([argument, *re.split("[,:=]", argument)]):
                for at, part in enumerate(_parts_of(self._root / name)):
                    if _is_file(part):
                        yield f"{_NAMED}{name} {at + 1}", part

    @cached_property
    def _hashed(self) -> tuple[Stamps, dict[str, str]]:
        stamps = self._stamps()
        digests = {name: file_digest(path) for name, path in self._files().items()}
        self._require(stamps)
        return stamps, digests

    def _stamps(self) -> Stamps:
        return {name: stamp_of(path) for name, path in self._files().items() if path.exists()}

    def _require(self, stamps: Stamps) -> None:
        if self._stamps() != stamps:
            raise EvidenceError(
                f"{self.source}, or a file that its `server_args` name, changed while it was being "
                "audited. Audit a copy that nothing writes to, and run again."
            )

    def require_untouched(self) -> None:
        self._require(self._hashed[0])

    @property
    def snapshot(self) -> Snapshot:
        parts = {name: sha for name, sha in self._hashed[1].items() if not name.startswith(_NAMED)}
        return Snapshot(self.source, current_run().relative(self.path), files=parts)

    @property
    def weights_digest(self) -> str:
        """The SHA-256 of the file, or of a split model, a digest of its parts'."""
        parts = list(self.snapshot.files.values())
        return parts[0] if len(parts) == 1 else digest(parts)

    @property
    def settings_digest(self) -> str:
        """Of the arguments, and of the files that they name."""
        named = {name: sha for name, sha in self._hashed[1].items() if name.startswith(_NAMED)}
        return digest([self._args, named])

    def served_with(self, server_args: Sequence[str]) -> GgufFiles:
        is_same = list(server_args) == self._args
        return self if is_same else GgufFiles(self.source, server_args, self._root)

    def has_chat_template(self) -> bool:
        with (
            self._parts[0].open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return data.find(b"tokenizer.chat_template", 0, _METADATA_BYTES) >= 0


def _parts_of(path: Path) -> list[Path]:
    if not (split := _PART.search(path.name)):
        return [path]
    stem, (_, count, suffix) = path.name[: split.start()], split.groups()
    return [
        path.with_name(f"{stem}-{at + 1:05}-of-{count}{suffix}") for at in range(int(count) or 1)
    ]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a whole chat template is too long for a name
        return False
