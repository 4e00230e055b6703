"""The work on one volume, of either side, and on the prompts: from voxels and texts to features."""

import os
import socket
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Lock
from time import perf_counter

import numpy as np

from scanjudge.core.errors import PluginError, ScanjudgeError, blame_ground_truth, blame_submission
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features import embedding, preprocess
from scanjudge.features.backbones import CT_CLIP, Network
from scanjudge.features.loading import Steps, open_network
from scanjudge.features.preprocess import FVD_WINDOW_HU, PLANES, ClipSpec, FidSpec, FidVolume, FvdSpec
from scanjudge.features.volumes import FULL_HU, Reading, Volume
from scanjudge.io.grid import LPS
from scanjudge.io.source import Source

Loaded = dict[tuple[Network, str], Steps]  # by network and device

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
    with_miniature: bool


def _load(networks: Mapping[str, Network], device: str, loaded: Loaded) -> dict[str, Steps]:
    keys = {metric: (network, device) for metric, network in networks.items()}
    with _lock:
        for key in keys.values():
            if key not in loaded:
                for stale in set(loaded) - set(keys.values()):
                    del loaded[stale]
                loaded[key] = open_network(*key)
        return {metric: loaded[key] for metric, key in keys.items()}


def release() -> None:
    """Free what this process kept for further jobs."""
    _networks.clear()
    _reading.clear()


def volume_features(
    volume: Volume, plan: VolumePlan, runtime: Runtime, loaded: Loaded | None = None, *, case: str = "a volume"
) -> Record:
    """`fvd` and `clip` are vectors; `XY`, `XZ` and `YZ` have a row per slice. Each is there if its network is.

    Networks are kept in `loaded` for the next call. Without it they are kept in this process, until `release`.
    """
    steps = _load(plan.networks, runtime.device, _networks if loaded is None else loaded)
    try:
        return _finite(_embedded(volume, plan, steps, runtime.batch_size))
    except PluginError as error:
        raise PluginError(replace(error.finding, subject=case)) from None


def voxel_record(volume: Volume, plan: VolumePlan) -> Record:
    """What is kept of a volume beside its features."""
    upright = volume.oriented(LPS)
    return {
        "extent_mm": (upright.spacing_mm * upright.grid.shape).tolist(),
        "histogram": upright.histogram(),
        "notices": [[notice.cause, notice.detail, notice.fix] for notice in volume.notices],
        "digest": volume.digest(),
        "miniature": volume.miniature().voxels if plan.with_miniature else None,
    }


def _embedded(volume: Volume, plan: VolumePlan, steps: Mapping[str, Steps], batch_size: int | None) -> dict[str, Array]:
    in_hu = plan.reading.intensity == "hu"
    features: dict[str, Array] = {}
    if "fvd" in steps:
        takes, window_hu = plan.networks["fvd"].backbone.takes, FVD_WINDOW_HU if in_hu else FULL_HU
        triplets = preprocess.fvd_images(volume, plan.fvd, window_hu)
        features["fvd"] = embedding.fvd_vector(triplets, takes, steps["fvd"], batch_size)
    if "clip" in steps:
        clip = plan.clip if in_hu else plan.clip.model_copy(update={"window_hu": FULL_HU})
        if plan.networks["clip"].name == CT_CLIP:
            features["clip"] = embedding.ct_clip_latent(preprocess.ct_clip_volume(volume, clip), steps["clip"])
        else:
            pictures = preprocess.axial_pictures(volume, clip)
            features["clip"] = steps["clip"]["images"].each(pictures, batch_size).mean(axis=0)
    if "fid" in steps:
        resampled = FidVolume.of(volume, plan.fid)
        features |= {plane: steps["fid"]["images"].each(resampled.images(plane), batch_size) for plane in PLANES}
    return features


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


def measure_file(job: Job[VolumePlan], runtime: Runtime) -> Record:
    started = _reading.pop(job.files[0], None)
    volume, sha256 = started.result() if started else _read(job)
    features = volume_features(volume, job.plan, runtime, case=job.case)
    return features | voxel_record(volume, job.plan) | {"sha256": sha256}


def measure_texts(job: Job[tuple[Network, list[str]]], runtime: Runtime) -> Record:
    """`text` has a row for each text, and `cut` says whether each was too long for the model."""
    network, texts = job.plan
    assert network.backbone.embed_texts, "only a CLIP model is given texts"
    vectors, cut = network.backbone.embed_texts(network.paths, runtime.device, texts)
    return _finite({"text": vectors}) | {"cut": cut}


def _finite(features: Record) -> Record:
    for name, values in features.items():
        if not np.isfinite(values).all() or (name in ("clip", "text") and not values.any(axis=-1).all()):
            raise ScanjudgeError(f"A network gave unusable {name} features, so nothing was scored. Check its weights.")
    return features


def time_volume(job: Job[VolumePlan], runtime: Runtime) -> Record:
    """The seconds that the volume takes once its networks are loaded."""
    _load(job.plan.networks, runtime.device, _networks)
    start = perf_counter()
    measure_file(job, runtime)
    seconds = perf_counter() - start
    return {"seconds": seconds, "worker": f"{socket.gethostname()} {os.getpid()}", "device": runtime.device}
