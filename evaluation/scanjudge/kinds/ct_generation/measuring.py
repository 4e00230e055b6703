"""What is taken from one volume, in a file or in memory: its features, a digest of its voxels, and a miniature."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np

from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features import measure
from scanjudge.features.volumes import Volume
from scanjudge.io.planes import LPS
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import Extraction
from scanjudge.metrics.resize import Miniature


def voxel_digest(volume: Volume) -> str:
    """The same for equal voxels, whatever their file format, number type, axis order or spacing."""
    hu_zyx = volume.oriented(LPS).hu_ijk.T
    digest = hashlib.sha256(repr(hu_zyx.shape).encode())
    for axial in hu_zyx:
        digest.update((np.ascontiguousarray(axial, np.float32) + 0.0).data)  # adding 0.0 turns -0.0 into 0.0
    return digest.hexdigest()


def miniature_of(volume: Volume) -> Miniature:
    upright = volume.oriented(LPS)
    return Miniature.of(upright.hu_ijk, upright.spacing_mm.tolist())


def voxel_record(volume: Volume, *, with_miniature: bool) -> Record:
    record: Record = {"digest": voxel_digest(volume)}
    if with_miniature:
        record["miniature"] = miniature_of(volume).voxels
    return record


def _measured(job: Job[measure.VolumePlan], runtime: Runtime, *, with_miniature: bool) -> Record:
    volume, sha256 = measure.take_volume(job)
    features = measure.volume_features(volume, job.plan, runtime, case=job.case)
    return features | voxel_record(volume, with_miniature=with_miniature) | {"sha256": sha256}


def measure_file(job: Job[measure.VolumePlan], runtime: Runtime) -> Record:
    return _measured(job, runtime, with_miniature=False)


def measure_file_with_miniature(job: Job[measure.VolumePlan], runtime: Runtime) -> Record:
    return _measured(job, runtime, with_miniature=True)


def file_jobs(
    extraction: Extraction, files: Mapping[str, Source], *, is_reference: bool
) -> list[Job[measure.VolumePlan]]:
    with_miniature = extraction.spec.needs_miniatures(of_references=is_reference)
    function = measure_file_with_miniature if with_miniature else measure_file
    return extraction.volume_jobs(function, files, is_reference=is_reference)
