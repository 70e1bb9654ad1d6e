"""Download SamplerScope's results (Ansh Dawda, MIT) at a pinned commit."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..errors import EvidenceError

COMMIT = "c7178100506870d7e6d124baa6f4f1274b4eae7c"
BASE_URL = f"https://raw.githubusercontent.com/unshDee/sampler-scope/{COMMIT}/results/"
SHA256 = {
    "qwen2.5-0.5b-service-recovery.trace.json": (
        "69ae6a8898650aff02497d63c4c28aaf7805b076d33d0c953501e9942e1f97d8"
    ),
    "qwen2.5-1.5b-service-recovery.trace.json": (
        "a39a8706e7b59f130d1cbba79c6aa1c822e57640c987442017090224dffb8c84"
    ),
    "qwen2.5-0.5b-queue-control.trace.json": (
        "5d30ec460885119a2ac1d6097e17766b659e0498692dbbbcc0f680603675656d"
    ),
    "qwen2.5-1.5b-queue-control.trace.json": (
        "f8e5b916c45bbe7b7464035ccab102b119eb3acff480953b954c31abb8a145b7"
    ),
    "qwen2.5-0.5b-service-recovery.analysis.json": (
        "fb552d0f3975dd5331af563155a6cfd170ae5b930fffb85ad2347488b2067483"
    ),
    "qwen2.5-0.5b-queue-control.analysis.json": (
        "f6387c8b50783fa8970e6c9f67eedf2c4f031323f112479f8c602f57346c3d00"
    ),
    "synthetic-controls.json": (
        "79b0a1aac04132330dda59d7f59ffcb94afce0ae8fe311a391be1f545d2be821"
    ),
}  # fmt: skip


def fetch(folder: Path, base_url: str, checksums: Mapping[str, str]) -> list[Path]:
    """Download what is absent or wrong. A download with the wrong SHA-256 is discarded."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    for name, checksum in checksums.items():
        url = f"{base_url.rstrip('/')}/{name}"
        try:
            pooch.retrieve(url, f"sha256:{checksum}", name, folder)
        except (OSError, ValueError) as error:
            raise EvidenceError(
                f"Could not fetch {url}: {error} Run the command again, or put the "
                f"file in {folder}."
            ) from None
    return [folder / name for name in checksums]
