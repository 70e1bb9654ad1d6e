"""The files of a folder that decide what its model does."""

from __future__ import annotations

from pathlib import Path

from ..common.digests import file_digest
from ..inputs.text_files import read_json

WEIGHTS = ".safetensors"
TEMPLATES = "additional_chat_templates"
PATTERNS = (
    *(f"*{WEIGHTS}", "*.json", "*.jinja", "*.py"),
    *("*.model", "*.model.v[0-9]*", "*.tiktoken", "*.txt"),
    *("*.spm", "*.bpe", "*.codes", "*.tokenizer"),
)

Stamps = dict[str, tuple[int, ...]]


def defining_files(folder: Path) -> dict[str, Path]:
    """By their names within the folder."""
    paths = [path for pattern in PATTERNS for path in folder.glob(pattern)]
    paths += folder.glob(f"{TEMPLATES}/*.jinja")
    files = {path.relative_to(folder).as_posix(): path for path in paths}
    files |= {name: folder / name for name in _weights_elsewhere(folder)}
    return {name: path for name, path in sorted(files.items()) if path.is_file()}


def _weights_elsewhere(folder: Path) -> set[str]:
    """An index or the config can point at weights in any folder."""
    names: set[str] = set()
    indexes = list(folder.glob(f"*{WEIGHTS}.index.json"))
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else None
    if isinstance(config, dict) and (named := config.get("transformers_weights")):
        names.add(named)
        indexes += [folder / named] if named.endswith(".json") else []
    for index in indexes:
        names.update(read_json(index).get("weight_map", {}).values())
    return names


def file_digests(folder: Path) -> dict[str, str]:
    return {name: file_digest(path) for name, path in defining_files(folder).items()}


def file_stamps(folder: Path) -> Stamps:
    return {name: stamp_of(path) for name, path in defining_files(folder).items()}


def stamp_of(path: Path) -> tuple[int, ...]:
    """It changes with any write, even one that puts back the size and the time of change."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
