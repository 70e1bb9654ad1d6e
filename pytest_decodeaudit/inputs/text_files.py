"""Users' text files: plain or gzipped UTF-8, as lines, JSON or JSON lines."""

from __future__ import annotations

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def suffix_of(path: Path) -> str:
    """The lower-case suffix that names the format, looking through .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def refuse_lfs_pointer(path: Path) -> None:
    """A clone made without Git LFS holds a few lines of text in place of each large file."""
    if path.is_file():
        with path.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InputError(
                    f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`."
                )


def read_lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        refuse_lfs_pointer(path)
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            for number, line in enumerate(stream, 1):
                if "\0" in line:
                    raise InputError(
                        f"{path}, line {number} holds NUL bytes, as UTF-16 text does. "
                        "Save it again as UTF-8."
                    )
                yield line
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"Cannot read {path}: {reason}. Check the path and the file.")


def read_json(path: Path, unique_keys: bool = False) -> Any:
    """With `unique_keys`, a key given twice is refused, where JSON would keep the last."""
    return _parse(path, "".join(read_lines(path)), 0, unique_keys)


def read_json_lines(path: Path, unique_keys: bool = False) -> Iterator[tuple[int, Any]]:
    """Each value with its line number. Blank lines are skipped."""
    for number, line in enumerate(read_lines(path), 1):
        if number == 1 and line.strip() == "[":
            raise InputError(
                f"{path} holds one JSON list, not a value on each line. Name it .json."
            )
        if line.strip():
            yield number, _parse(path, line.rstrip(), number - 1, unique_keys)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _parse(path: Path, text: str, lines_before: int, unique_keys: bool) -> Any:
    try:
        return _STRICT.decode(text) if unique_keys else json.loads(text)
    except KeyError as error:
        place = f"{path}, line {lines_before + 1}" if "\n" not in text.strip() else path
        raise InputError(f"{place} has the key {error} twice in one object. Keep one.") from None
    except json.JSONDecodeError as error:
        place = f"line {lines_before + error.lineno}, column {error.colno}"
        raise InputError(f"{path}, {place}: not valid JSON ({error.msg}). Fix it there.") from None
    except RecursionError:
        raise InputError(f"{path}, line {lines_before + 1} nests too deeply. Flatten it.") from None
