"""A task's `training/` folder, and the store that lets an image do without it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from scanjudge.core.console import log
from scanjudge.core.errors import Finding, blame_ground_truth
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.runner import Runner, accepted_records
from scanjudge.features.volumes import Reading
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import TRAINING, DataRoot
from scanjudge.io.folders import children
from scanjudge.io.records import fingerprint, read_record, write_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.inputs import READING_BYTES, is_picture
from scanjudge.kinds.ct_generation.references import require_readable
from scanjudge.kinds.ct_generation.stores import Store
from scanjudge.kinds.ct_generation.training import IMPRINT_VERSION, Preview, TrainingScan, TrainingSet
from scanjudge.metrics.copies import Imprint
from scanjudge.results.folder import writing_to

PREPARED_TRAINING = "prepared.training"


def _to_record(scans: Sequence[TrainingScan]) -> Record:
    imprints = [scan.imprint for scan in scans]
    return {
        "names": [scan.name for scan in scans],
        "sha256": [scan.sha256 for scan in scans],
        "digests": [scan.digest for scan in scans],
        "shapes": [imprint.shape for imprint in imprints],
        "extents_mm": [imprint.extent_mm for imprint in imprints],
        "sketches": np.stack([imprint.sketch for imprint in imprints]),
        "textures": np.frombuffer(b"".join(imprint.texture for imprint in imprints), np.uint8),
        "texture_ends": np.cumsum([len(imprint.texture) for imprint in imprints]),
        "previews": np.stack([scan.preview.grey for scan in scans]),
    }


def _from_record(record: Record) -> list[TrainingScan]:
    scans = []
    for n, (start, end) in enumerate(pairwise([0, *record["texture_ends"]])):
        extent_mm, texture = tuple(record["extents_mm"][n]), record["textures"][start:end].data
        imprint = Imprint(record["sketches"][n], texture, tuple(record["shapes"][n]), extent_mm)
        preview = Preview(record["previews"][n], extent_mm)
        scans.append(TrainingScan(record["names"][n], record["sha256"][n], record["digests"][n], imprint, preview))
    return scans


def reduce_file(job: Job[Reading], _: Runtime) -> Record:
    (file,) = job.files
    with blame_ground_truth(f"{TRAINING}/{file.name}"):
        volume = job.plan.from_file(file, job.limits, is_reference=True)
        return _to_record([TrainingScan.of("", volume, file.sha256())])  # no name: the cache goes by content


def _scans(root: DataRoot) -> dict[str, Source]:
    require_readable(root)
    return {name: root.source(name) for name in root.images if not is_picture(name)}


@dataclass(frozen=True)
class TrainingFolder:
    path: Path | None  # None once the scans have been removed
    store: Store
    reading: Reading

    @classmethod
    def of(cls, folder: TaskFolder, reading: Reading) -> TrainingFolder:
        beside = (path for place in (folder.home, folder.data) for path in children(place))
        path = next((path for path in beside if path.name.lower() == TRAINING and path.is_dir()), None)
        scans = _scans(DataRoot(path.resolve())) if path else {}
        return cls(path, Store(folder, PREPARED_TRAINING, "prepared training scans", scans), reading)

    @property
    def is_present(self) -> bool:
        return bool(self.store.scans) or self.store.path.exists()

    def is_superseded(self) -> bool:
        """By a store that is up to date."""
        return bool(self.store.scans) and self.store.read(self._read)[0] is not None

    def training_set(self, runner: Runner, limits: Limits) -> tuple[TrainingSet, list[Finding]]:
        stored, notices = self.store.read(self._read)
        training = stored or self._reduced(runner, limits)
        return training, notices + training.notices

    def prepare(self, runner: Runner, limits: Limits) -> list[Finding]:
        training, _ = self.store.read(self._read)
        if training:
            log.info("%s: the prepared training scans are up to date", self.store.folder.id)
        else:
            training = self._reduced(runner, limits)
            with writing_to(self.store.folder.data):
                write_record(self.store.target, _to_record(training.scans), self._key)
        return training.notices

    @property
    def _key(self) -> str:
        return fingerprint(IMPRINT_VERSION, asdict(self.reading))

    def _read(self, path: Path) -> TrainingSet:
        record = read_record(path, self._key)
        self.store.require_scans(dict(zip(record["names"], record["sha256"], strict=True)))
        return TrainingSet(_from_record(record))

    def _reduced(self, runner: Runner, limits: Limits) -> TrainingSet:
        jobs = [
            Job(reduce_file, name, (file,), self.reading, self._key, limits=limits, memory_bytes=READING_BYTES)
            for name, file in self.store.scans.items()
        ]
        with runner.run(jobs, "Reading training scans") as outcomes:
            named = (record | {"names": [job.case]} for job, record in accepted_records(outcomes))
            return TrainingSet([scan for record in named for scan in _from_record(record)])
