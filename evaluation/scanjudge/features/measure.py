"""The work on one volume, of either side, and on the prompts: from files to features."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from threading import Lock
from types import ModuleType
from typing import Any

import numpy as np

from scanjudge.core.errors import ScanjudgeError, blame_ground_truth, blame_submission
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features.backbones import Backbone
from scanjudge.features.preprocess import FidVolume, fvd_images
from scanjudge.features.volumes import Volume, read_volume
from scanjudge.io.planes import LPS
from scanjudge.io.source import Source
from scanjudge.tasks.ct_generation.spec import PLANES, CtSpec

# What a worker keeps between jobs: its networks, and the volume that it is reading ahead.
_networks: dict[tuple[Backbone, str], Any] = {}
_reading: dict[Source, Future[tuple[Volume, str]]] = {}
_lock = Lock()


@dataclass(frozen=True)
class VolumePlan:
    spec: CtSpec
    backbones: dict[str, Backbone]  # only those that this volume needs
    is_reference: bool


@dataclass(frozen=True)
class TextPlan:
    backbone: Backbone
    texts: list[str]


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.networks.{name}")


def _paths(backbone: Backbone) -> dict[str, Any]:
    return {name: file.path for name, file in backbone.files}


def _load(backbones: dict[str, Backbone], device: Any) -> dict[str, Any]:
    keys = {metric: (backbone, str(device)) for metric, backbone in backbones.items()}
    with _lock:
        if not set(keys.values()) <= set(_networks):
            for stale in set(_networks) - set(keys.values()):
                del _networks[stale]
        for key in keys.values():
            if key not in _networks:
                _networks[key] = _module(key[0].module).load(_paths(key[0]), device)
        return {metric: _networks[key] for metric, key in keys.items()}


def release() -> None:
    """Free what this process kept for further jobs."""
    _networks.clear()
    _reading.clear()


def _read(job: Job[VolumePlan]) -> tuple[Volume, str]:
    (file,) = job.files
    with blame_ground_truth(file.name) if job.plan.is_reference else blame_submission(file.name):
        return read_volume(file, job.limits, job.plan.spec.check_hounsfield), file.sha256()


def read_ahead(job: Job[VolumePlan]) -> None:
    while len(_reading) > 1:  # read for a job that then came from the cache
        del _reading[next(iter(_reading))]
    pool = ThreadPoolExecutor(1)
    _reading[job.files[0]] = pool.submit(_read, job)
    pool.shutdown(wait=False)


def measure_volume(job: Job[VolumePlan], runtime: Runtime) -> Record:
    """Reads the volume once, for all metrics."""
    started = _reading.pop(job.files[0], None)
    volume, sha256 = started.result() if started else _read(job)
    batching, spec, features = _module("batching"), job.plan.spec, {}
    device = batching.open_device(runtime.device)
    networks = _load(job.plan.backbones, device)
    if "fvd" in networks:
        features["fvd"] = networks["fvd"].embed(fvd_images(volume, spec.fvd), runtime.batch_size).numpy()
    if "clip" in networks:
        features["clip"] = networks["clip"].embed_volume(volume, spec.clip, runtime.batch_size).numpy()
    if "fid" in networks:
        resampled = FidVolume.of(volume, spec.fid)
        for plane in PLANES:
            features[plane] = batching.run_images(
                networks["fid"], resampled.images(plane), device, runtime.batch_size
            ).numpy()
    upright = volume.oriented(LPS)
    extent_mm = (upright.spacing_mm * upright.grid.shape).tolist()
    return _finite(features) | {"sha256": sha256, "extent_mm": extent_mm, "histogram": upright.histogram()}


def measure_texts(job: Job[TextPlan], runtime: Runtime) -> Record:
    device = _module("batching").open_device(runtime.device)
    vectors, cut = _module(job.plan.backbone.module).embed_texts(_paths(job.plan.backbone), device, job.plan.texts)
    return _finite({"text": vectors.numpy()}) | {"cut": cut}


def _finite(features: Record) -> Record:
    for name, values in features.items():
        if not np.isfinite(values).all() or (name in ("clip", "text") and not values.any(axis=-1).all()):
            raise ScanjudgeError(f"A network gave unusable {name} features, so nothing was scored. Check its weights.")
    return features
