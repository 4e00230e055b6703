"""The work on one volume, of either side, and on the prompts: from voxels and texts to features."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from scanjudge.core.errors import ScanjudgeError, blame_ground_truth, blame_submission
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features.backbones import Network
from scanjudge.features.preprocess import FVD_WINDOW_HU, FidVolume, fvd_images
from scanjudge.features.settings import PLANES, ClipSpec, FidSpec, FvdSpec
from scanjudge.features.volumes import FULL_HU, Reading, Volume
from scanjudge.io.planes import LPS
from scanjudge.io.source import Source

Loaded = dict[tuple[Network, str], Any]  # by network and device

# What a worker keeps between jobs: its networks, and the volume that it is reading ahead.
_networks: Loaded = {}
_reading: dict[Source, Future[tuple[Volume, str]]] = {}
_lock = Lock()


@dataclass(frozen=True)
class VolumePlan:
    reading: Reading
    fvd: FvdSpec
    clip: ClipSpec
    fid: FidSpec
    networks: Mapping[str, Network]  # by metric; only those that this volume needs
    is_reference: bool


@dataclass(frozen=True)
class TextPlan:
    network: Network
    texts: list[str]


def _load(networks: Mapping[str, Network], device: Any, loaded: Loaded) -> dict[str, Any]:
    keys = {metric: (network, str(device)) for metric, network in networks.items()}
    with _lock:
        if not set(keys.values()) <= set(loaded):
            for stale in set(loaded) - set(keys.values()):
                del loaded[stale]
        for key in keys.values():
            if key not in loaded:
                built = key[0].backbone.build(key[0].paths)
                loaded[key] = built if key[0].plugin_sha256 else built.load(key[0].paths, device)
        return {metric: loaded[key] for metric, key in keys.items()}


def release() -> None:
    """Free what this process kept for further jobs."""
    _networks.clear()
    _reading.clear()


def volume_features(volume: Volume, plan: VolumePlan, runtime: Runtime, loaded: Loaded | None = None) -> Record:
    """`fvd` and `clip` are vectors; `XY`, `XZ` and `YZ` have a row per slice. Each is there if its network is.

    Networks are kept in `loaded` for the next call. Without it they are kept in this process, until `release`.
    """
    features: dict[str, Array] = {}
    if plan.networks:
        from scanjudge.features.networks import batching

        device = batching.open_device(runtime.device)
        networks = _load(plan.networks, device, _networks if loaded is None else loaded)
        in_hu = plan.reading.intensity == "hu"
        if "fvd" in networks:
            images = fvd_images(volume, plan.fvd, FVD_WINDOW_HU if in_hu else FULL_HU)
            features["fvd"] = networks["fvd"].embed(images, runtime.batch_size).numpy()
        if "clip" in networks:
            clip = plan.clip if in_hu else plan.clip.model_copy(update={"window_hu": FULL_HU})
            features["clip"] = networks["clip"].embed_volume(volume, clip, runtime.batch_size).numpy()
        if "fid" in networks:
            resampled = FidVolume.of(volume, plan.fid)
            for plane in PLANES:
                features[plane] = batching.run_images(
                    networks["fid"], resampled.images(plane), device, runtime.batch_size
                ).numpy()
    upright = volume.oriented(LPS)
    extent_mm = (upright.spacing_mm * upright.grid.shape).tolist()
    return _finite(features) | {"extent_mm": extent_mm, "histogram": upright.histogram()}


def _read(job: Job[VolumePlan]) -> tuple[Volume, str]:
    (file,), plan = job.files, job.plan
    with blame_ground_truth(file.name) if plan.is_reference else blame_submission(file.name):
        return plan.reading.from_file(file, job.limits, is_reference=plan.is_reference), file.sha256()


def read_ahead(job: Job[VolumePlan]) -> None:
    while len(_reading) > 1:  # read for a job that then came from the cache
        del _reading[next(iter(_reading))]
    pool = ThreadPoolExecutor(1)
    _reading[job.files[0]] = pool.submit(_read, job)
    pool.shutdown(wait=False)


def take_volume(job: Job[VolumePlan]) -> tuple[Volume, str]:
    """The job's volume, read ahead or now, and its file's SHA-256."""
    started = _reading.pop(job.files[0], None)
    return started.result() if started else _read(job)


def measure_volume(job: Job[VolumePlan], runtime: Runtime) -> Record:
    """Reads the volume once, for all metrics."""
    volume, sha256 = take_volume(job)
    return volume_features(volume, job.plan, runtime) | {"sha256": sha256}


def measure_texts(job: Job[TextPlan], runtime: Runtime) -> Record:
    from scanjudge.features.networks import batching

    network = job.plan.network
    module = network.backbone.build(network.paths)
    vectors, cut = module.embed_texts(network.paths, batching.open_device(runtime.device), job.plan.texts)
    return _finite({"text": vectors.numpy()}) | {"cut": cut}


def _finite(features: Record) -> Record:
    for name, values in features.items():
        if not np.isfinite(values).all() or (name in ("clip", "text") and not values.any(axis=-1).all()):
            raise ScanjudgeError(f"A network gave unusable {name} features, so nothing was scored. Check its weights.")
    return features
