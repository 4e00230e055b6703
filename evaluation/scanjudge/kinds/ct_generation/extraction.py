"""All that a CT-generation task needs of its networks: their jobs, and the keys of what those jobs leave behind."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, count
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.pip_extras import MissingExtraError
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.plugin_code import Plugin, installed_plugins
from scanjudge.execution.resources import usable_cpus
from scanjudge.execution.runner import Runner
from scanjudge.features import exports, measure
from scanjudge.features.backbones import CT_CLIP, OPEN_CLIP, Network
from scanjudge.features.open_clip_files import built_in_name, hub_repository
from scanjudge.features.resolve import resolve_networks, unresolved
from scanjudge.features.timing import time_volume
from scanjudge.io.images import open_image
from scanjudge.io.records import fingerprint, read_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.spec import CtSpec

_DEFAULT_LIMIT_S = 3600
FEATURES_VERSION = 1  # raise it when a change moves any feature: stores made before are then stale
# These act on features once they exist, or choose the prompts, which are part of a store's key anyway.
_AFTER_EXTRACTION = {"chunk_size", "ridge", "prompts", "missing_prompt", "repeated_prompt"}

Prompts = Mapping[str, str] | None
VolumeJob = Job[measure.VolumePlan]


@dataclass(frozen=True)
class Extraction:
    """A task's networks, with every file found and hashed. `extraction_for` makes it."""

    spec: CtSpec
    networks: Mapping[str, Network]  # by metric: fvd, clip, fid
    notices: tuple[Finding, ...]  # about the weights
    limits: Limits

    def plan(self, *, is_reference: bool) -> measure.VolumePlan:
        """For `measure.volume_features`, on a volume that is already in memory."""
        spec = self.spec
        return measure.VolumePlan(spec.reading(), spec.fvd, spec.clip, spec.fid, self.networks, is_reference)

    def volume_jobs(
        self, function: Callable[[VolumeJob, Runtime], Record], files: Mapping[str, Source], *, is_reference: bool
    ) -> list[VolumeJob]:
        """A job for each case, in the given order. Only the first `fid.max_cases` run FID's network.

        `function` gets its volume from `measure.take_volume`, which may have read it ahead.
        """
        whole = self.plan(is_reference=is_reference)
        without_fid = replace(whole, networks={m: network for m, network in self.networks.items() if m != "fid"})
        fid_cases = self.spec.fid.max_cases or len(files)
        jobs = []
        for n, (case, file) in enumerate(files.items()):
            plan = whole if n < fid_cases else without_fid
            key = fingerprint(self._key(plan.networks), self.spec.check_hounsfield)
            job = Job(function, case, (file,), plan, key, limits=self.limits, read_ahead=measure.read_ahead)
            jobs.append(self._with_networks(job))
        return jobs

    def text_job(self, texts: Sequence[str]) -> Job[measure.TextPlan]:
        """Its record has `text`, a row for each text, and `cut`, whether each was too long for the model."""
        if not exports.has_ct_extra():
            raise MissingExtraError(
                "ct",
                "The prompts have no up-to-date prepared.features. Run `scanjudge prepare` where torch is, and ship "
                "that file with the ground truth. Embedding them here",
            )
        plan = measure.TextPlan(self.networks["clip"], list(texts))
        key = fingerprint(FEATURES_VERSION, plan.network.hashes, plan.texts)
        return self._with_networks(Job(measure.measure_texts, "the prompts", (), plan, key, limits=self.limits))

    def weight_hashes(self) -> dict[str, str]:
        """For the provenance."""
        files = {file.label: file.sha256 for network in self.networks.values() for _, file in network.files}
        networks = self.networks.values()
        return files | {f"backbone {network.name}": network.plugin.sha256 for network in networks if network.plugin}

    def export(self) -> list[Finding]:
        """Stores each network in the form that scores on a CPU without torch. Returns which could not be."""
        findings = []
        for network in self.networks.values():
            if network.plugin:
                continue
            name = built_in_name(self.spec.clip) if network.name == OPEN_CLIP else ""
            try:
                exports.ensure(network)
                exports.remember(network, {name: hub_repository(self.spec.clip)} if name else {})
            except exports.ExportError as error:
                findings.append(Finding.general("a network will need torch to score", str(error)))
        return findings

    def estimate(self, runner: Runner, references: Mapping[str, Source]) -> list[Finding]:
        """How long a submission like the references takes here, with prepared features. Each worker times a volume."""
        if not references or not self.networks:
            return []
        jobs = self.volume_jobs(time_volume, references, is_reference=True)
        fresh = secrets.token_hex()  # a cached time would be another run's
        trials = [replace(job, key=fresh, read_ahead=None) for job in jobs[: usable_cpus()]]
        try:
            with runner.run(trials, "Timing the networks") as outcomes:
                times = [outcome.record for _, outcome in outcomes]
        finally:
            measure.release()
        workers = len({time["worker"] for time in times})
        volume_s = fmean(time["seconds"] for time in times)
        total_s = math.ceil(len(jobs) / workers) * volume_s
        cause = f"scoring {count(len(jobs), 'volume')} takes about {_duration(total_s)} on this machine"
        detail = f"{volume_s:.3g} s a volume, on {count(workers, 'worker')} using {times[0]['device']}"
        if total_s <= _DEFAULT_LIMIT_S:
            return [Finding.general(cause, detail)]
        fix = "Use `protocol: quick`, a larger fid.slice_stride, fewer cases or a GPU, or ask for a longer limit."
        return [Finding.general(f"{cause}, which exceeds Grand Challenge's default limit of an hour", detail, fix)]

    def store_key(self, cases: Sequence[str], prompts: Prompts) -> str:
        """Stands for all that prepared features depend on, apart from the scans."""
        return fingerprint(self._key(self.networks), list(cases), prompts)

    def read_store(
        self, path: Path, cases: Sequence[str], prompts: Prompts, scans: Mapping[str, Source] | None = None
    ) -> Record:
        """Prepared features. Raises `BadFileError` if they are absent, damaged or stale."""
        for key in self._format_1_keys(cases, prompts):
            try:
                record = read_record(path, key)
            except BadFileError:
                continue
            self._check_format_1(record, scans or {})
            return record
        return read_record(path, self.store_key(cases, prompts))

    def _check_format_1(self, record: Record, scans: Mapping[str, Source]) -> None:
        """Those stores could come from references that look blank, or from a header's placeholder spacing."""
        if record["histogram"].max() > 0.999:
            raise BadFileError("stored from references that fill only a sliver of the window; set `intensity`")
        for case, scan in scans.items():
            with open_image(scan, self.limits) as image:
                grid = self.spec.reading().grid(image)
            extent_mm = np.multiply(grid.shape, grid.spacing_mm)
            if not np.allclose(sorted(extent_mm), sorted(record["extent_mm"][case]), rtol=1e-3):
                raise BadFileError("stored under another reading of a reference's header")

    def _with_networks(self, job: Job[Any]) -> Job[Any]:
        weights = tuple(file for network in self.networks.values() for file in _files_on_workers(network))
        has_ct_clip = any(network.name == CT_CLIP for network in self.networks.values())
        return replace(job, memory_bytes=(6 if has_ct_clip else 5) << 29, weights=weights)

    def _key(self, metrics: Iterable[str]) -> str:
        reading = asdict(self.spec.reading())
        del reading["check_hounsfield"]  # it refuses volumes, and moves no feature
        return fingerprint(FEATURES_VERSION, self._blocks(self.spec, metrics, _AFTER_EXTRACTION), reading)

    def _blocks(self, spec: CtSpec, metrics: Iterable[str], left_out: set[str]) -> Record:
        """These metrics' settings and weights. Without defaults, they stay the same as settings are added."""
        return {
            metric: (
                getattr(spec, metric).model_dump(mode="json", exclude_defaults=True, exclude=left_out),
                self.networks[metric].hashes,
            )
            for metric in metrics
        }

    def _format_1_keys(self, cases: Sequence[str], prompts: Prompts) -> set[str]:
        """Those keys held every setting. The ones that move no feature are tried as they are now, and unchanged."""
        if self.spec.intensity != "hu":
            return set()
        usual = CtSpec(protocol=self.spec.protocol)
        unchanged = {
            metric: getattr(self.spec, metric).model_copy(
                update=getattr(usual, metric).model_dump(include=_AFTER_EXTRACTION)
            )
            for metric in self.networks
        }
        return {
            fingerprint(
                fingerprint(FEATURES_VERSION, self._blocks(spec, self.networks, set()), checked), list(cases), prompts
            )
            for spec in (self.spec, self.spec.model_copy(update=unchanged))
            for checked in (True, False)
        }


def _duration(seconds: float) -> str:
    return count(math.ceil(seconds), "second") if seconds < 120 else count(math.ceil(seconds / 60), "minute")


def _files_on_workers(network: Network) -> list[tuple[Path, str]]:
    """What each worker must see, with its SHA-256."""
    if network.plugin or exports.has_ct_extra():
        return [(file.path, file.sha256) for _, file in network.files]
    parts_file = exports.folder(network) / exports.PARTS_FILE
    return [(parts_file, Source.of(parts_file).sha256())]


def extraction_for(
    spec: CtSpec,
    home: Path,
    *,
    plugins: Sequence[Plugin] | None = None,
    weights: Path | None = None,
    offline: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> Extraction:
    """Finds or fetches every network's files, or raises `ChallengeError`.

    `home` anchors a `local-dir:` model. Backbones may come from `plugins`, by default the installed ones.
    """
    chosen = unresolved(spec.backbones(), installed_plugins() if plugins is None else plugins)
    if "fvd" in chosen and chosen["fvd"].backbone.takes == "volume" and spec.fvd.max_triplets:
        raise ChallengeError(
            f"The backbone {spec.fvd.backbone} takes a whole volume, and fvd.max_triplets (which `quick` sets) would "
            "leave gaps in it. Set that to null, and choose a smaller fvd.shape to save time."
        )
    networks, notices = resolve_networks(chosen, spec.clip, home, weights=weights, offline=offline)
    return Extraction(spec, networks, tuple(notices), limits)
