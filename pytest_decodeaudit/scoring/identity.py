"""Tell detectors apart."""

from typing import Any

from .fingerprints import fingerprint_in_process
from .stored import StoredDetector

Identity = str


def identify(detector: Any) -> Identity:
    is_stored = isinstance(detector, StoredDetector)
    return fingerprint_in_process(detector.detector if is_stored else detector)
