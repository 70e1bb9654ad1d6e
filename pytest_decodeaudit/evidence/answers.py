"""Keep the answers of stored detectors, by name, version and inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast
from weakref import WeakKeyDictionary, proxy

import pyarrow as pa

from ..common.arrays import blocks
from ..common.current_run import current_run
from ..common.digests import digest
from ..errors import AuditError, EvidenceError, InputError
from ..scoring.scorer import Answer
from ..scoring.stored import StoredDetector
from ..store import migrations
from ..store.files import note_use
from ..store.folder import Store, slug
from ..store.locks import locked
from ..store.packs import Pack, PackFolder
from .progress import Saver, progress_bar

_FOLDER = "detectors"
_BATCH = 256
_ANSWERS_PER_PACK = 100_000

# Every round of every group recalls answers, and must not read all the packs again.
_caches: WeakKeyDictionary[StoredDetector, dict[Store, _AnswerCache]] = WeakKeyDictionary()


def recall_answers(
    store: Store,
    detector: StoredDetector,
    keys: Sequence[str],
    ask: Callable[[Sequence[int]], list[Answer]],
) -> list[Answer]:
    """The answer for each key. `ask` gives those at the places that have none yet."""
    caches = _caches.setdefault(detector, {})
    # It is put back only if nothing raises, so that a refusal is made again.
    cache = caches.pop(store, None) or _AnswerCache(store, detector)
    if cache.missing(keys):
        cache.load_new_packs()
    if missing := cache.missing(keys):
        store.require_online(
            f"{cache.folder.path} lacks {len(missing):,} answers of the detector {detector.name}"
        )
        # Another process may be asking the same, so look again once it has finished.
        with locked(store.root, cache.folder.path):
            cache.load_new_packs()
            cache.record(keys, cache.missing(keys), ask)
        cache.load_new_packs()
    caches[store] = cache
    for pack in {cache.found[key][1] for key in keys}:
        note_use(pack.path)
    return [cache.found[key][0] for key in keys]


class _AnswerCache:
    def __init__(self, store: Store, detector: StoredDetector) -> None:
        self.store = store
        self.detector = cast(StoredDetector, proxy(detector))  # or `_caches` would keep it alive
        key = {"name": detector.name, "version": detector.version}
        path = store.root / _FOLDER / f"answers-{slug(detector.name)}-{digest(key)[:16]}"
        self.folder = PackFolder(store, path, "answers", key, migrations.upgraded)
        self.found: dict[str, tuple[Answer, Pack]] = {}

    def load_new_packs(self) -> None:
        if not (packs := self.folder.new_packs()):
            return
        # Only the newest can block: after a refresh, older packs may be an earlier detector's.
        newest, adopted = packs[-1], migrations.answers_to_adopt(packs)
        edited = self.detector.edited_since(newest.provenance.get("identity", {}))
        is_known = migrations.were_answered_by(newest, self.detector.detector) if adopted else True
        if edited or is_known is False:
            raise InputError(
                f"The name {self.detector.name!r}, version {self.detector.version}, is on two "
                f"differing detectors: this one, and the one whose answers are in "
                f"{self.folder.path}. They differ in {', '.join(edited[:3]) or 'their code'}. Give "
                "each its own name, or after an edit a new version."
            )
        for pack in adopted or filter(self._is_own, packs):
            self.found |= {key: (answer, pack) for key, answer in read_answers(pack).items()}
        note_use(newest.path)
        if adopted and not self._adopt() and not is_known and current_run().may_approve:
            raise EvidenceError(
                f"Nothing shows that the answers in {self.folder.path}, which release 0.2 stored, "
                f"are this detector's. If {self.detector.name} is unchanged, run once without "
                "--audit-offline, and keep the pack that this adds. If not, give it a new version."
            )

    def _adopt(self) -> bool:
        """Store the answers again under this detector's identity, so that an edit is noticed."""
        if not self.store.offline:
            with suppress(AuditError):  # the store may be read-only
                self._save([(key, answer) for key, (answer, _) in self.found.items()])
                return True
        return False

    def missing(self, keys: Sequence[str]) -> list[int]:
        return [at for at, key in enumerate(keys) if key not in self.found]

    def _is_own(self, pack: Pack) -> bool:
        identity = pack.provenance.get("identity")
        return identity is not None and not self.detector.edited_since(identity)

    def record(
        self, keys: Sequence[str], missing: list[int], ask: Callable[[Sequence[int]], list[Answer]]
    ) -> None:
        size = _BATCH if hasattr(self.detector.detector, "batch") else 1
        subject = f"the detector {self.detector.name}"
        with (
            progress_bar(self.store, subject, len(missing), "answers") as progress,
            Saver(self._save, _ANSWERS_PER_PACK) as saver,
        ):
            for block in blocks(len(missing), size):
                places = missing[block]
                saver.add(list(zip((keys[at] for at in places), ask(places), strict=True)))
                progress.update(len(places))

    def _save(self, answers: list[tuple[str, Answer]]) -> None:
        self.folder.add(answers_table(answers), {"identity": self.detector.identity_to_store()})


def answers_table(answers: Sequence[tuple[str, Answer]]) -> pa.Table:
    columns = {
        "inputs_sha256": pa.array([key for key, _ in answers], pa.string()),
        "value": pa.array([reply[0] for _, reply in answers], pa.float64()),
        "gaps": pa.array([reply[1] for _, reply in answers], pa.int64()),
    }
    return pa.table(columns)


def read_answers(pack: Pack) -> dict[str, Answer]:
    """By the digest of the inputs."""
    columns = (c.to_pylist() for c in pack.read(["inputs_sha256", "value", "gaps"]).columns)
    return {key: (value, gaps) for key, value, gaps in zip(*columns, strict=True)}
