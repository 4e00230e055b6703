"""All that a CT-generation task needs of its networks: their jobs, and the keys of what those jobs leave behind."""

import math
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from scanjudge.core.errors import ChallengeError, Finding, count
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.pip_extras import MissingExtraError
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Plugin, installed_plugins
from scanjudge.execution.resources import usable_cpus
from scanjudge.execution.runner import Runner, accepted_records
from scanjudge.features import exports, measure
from scanjudge.features.backbones import CT_CLIP, OPEN_CLIP, Network
from scanjudge.features.loading import built_in_name, hub_repository, resolve_networks, unresolved
from scanjudge.io.images import open_image
from scanjudge.io.records import fingerprint, read_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.results import formats

_DEFAULT_LIMIT_S = 3600
FEATURES_VERSION = 1  # raise it when a change moves any feature: stores made before are then stale
# These act on features once they exist, or choose the prompts, which are part of a store's key anyway.
_AFTER_EXTRACTION = {"chunk_size", "ridge", "prompts", "missing_prompt", "repeated_prompt"}

Prompts = Mapping[str, str] | None
Records = Iterator[tuple[Job[Any], Record]]


@dataclass(frozen=True)
class Extraction:
    """A task's networks, with every file found and hashed. `extraction_for` makes it."""

    spec: CtSpec
    networks: Mapping[str, Network]  # by metric: fvd, clip, fid
    notices: tuple[Finding, ...]  # about the weights
    limits: Limits

    def plan(self, *, is_reference: bool, position: int = 0) -> measure.VolumePlan:
        """For the volume at this `position` of its side. Only the first `fid.max_cases` run FID's network."""
        spec, networks = self.spec, dict(self.networks)
        if spec.fid.max_cases and position >= spec.fid.max_cases:
            networks.pop("fid", None)
        with_miniature = "ms_ssim" in spec.metrics or ("copies" in spec.metrics and not is_reference)
        return measure.VolumePlan(spec.reading(), spec.fvd, spec.clip, spec.fid, networks, is_reference, with_miniature)

    def volume_jobs(self, files: Mapping[str, Source], *, is_reference: bool) -> list[Job[Any]]:
        jobs = []
        for position, (case, file) in enumerate(files.items()):
            plan = self.plan(is_reference=is_reference, position=position)
            key = fingerprint(self._key(plan.networks), self.spec.check_hounsfield, plan.with_miniature)
            job = Job(measure.measure_file, case, (file,), plan, key, read_ahead=measure.read_ahead)
            jobs.append(self._with_networks(job))
        return jobs

    def text_job(self, texts: list[str]) -> Job[Any]:
        if not exports.has_ct_extra():
            raise MissingExtraError(
                "ct",
                "The prompts have no up-to-date prepared.features. Run `scanjudge prepare` where torch is, and ship "
                "that file with the ground truth. Embedding them here",
            )
        network = self.networks["clip"]
        key = fingerprint(FEATURES_VERSION, network.hashes, texts)
        return self._with_networks(Job(measure.measure_texts, "the prompts", (), (network, texts), key))

    def weight_hashes(self) -> dict[str, str]:
        networks = self.networks.values()
        files = {file.label: file.sha256 for network in networks for _, file in network.files}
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
        jobs = self.volume_jobs(references, is_reference=True)
        fresh = secrets.token_hex()  # a cached time would be another run's
        trials = [replace(job, function=measure.time_volume, key=fresh, read_ahead=None) for job in jobs]
        with running_networks(trials[: usable_cpus()], "Timing the networks", runner) as records:
            times = [record for _, record in records]
        workers = len({time["worker"] for time in times})
        volume_s = fmean(time["seconds"] for time in times)
        total_s = math.ceil(len(jobs) / workers) * volume_s
        duration = count(math.ceil(total_s), "second") if total_s < 120 else count(math.ceil(total_s / 60), "minute")
        cause = f"scoring {count(len(jobs), 'volume')} takes about {duration} on this machine"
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
        if self.spec.intensity == "hu":
            blocks = self._blocks(self.networks, set())
            usual = replace(self, spec=CtSpec(protocol=self.spec.protocol))._blocks(self.networks, set())
            keys = formats.prepared_keys(FEATURES_VERSION, blocks, usual, _AFTER_EXTRACTION, cases, prompts)
            if record := formats.prepared_features(path, keys, self._extents_mm(scans or {})):
                return record
        return read_record(path, self.store_key(cases, prompts))

    def _extents_mm(self, scans: Mapping[str, Source]) -> Iterator[tuple[str, Array]]:
        for case, scan in scans.items():
            with open_image(scan, self.limits) as image:
                grid = self.spec.reading().grid(image)
            yield case, np.multiply(grid.shape, grid.spacing_mm)

    def _with_networks(self, job: Job[Any]) -> Job[Any]:
        weights = tuple(file for network in self.networks.values() for file in _files_on_workers(network))
        has_ct_clip = any(network.name == CT_CLIP for network in self.networks.values())
        return replace(job, limits=self.limits, memory_bytes=(6 if has_ct_clip else 5) << 29, weights=weights)

    def _key(self, metrics: Iterable[str]) -> str:
        reading = asdict(self.spec.reading())
        del reading["check_hounsfield"]  # it refuses volumes, and moves no feature
        return fingerprint(FEATURES_VERSION, self._blocks(metrics, _AFTER_EXTRACTION), reading)

    def _blocks(self, metrics: Iterable[str], left_out: set[str]) -> Record:
        """These metrics' settings and weights. Without defaults, they stay the same as settings are added."""
        blocks = {}
        for metric in metrics:
            settings = getattr(self.spec, metric).model_dump(mode="json", exclude_defaults=True, exclude=left_out)
            blocks[metric] = settings, self.networks[metric].hashes
        return blocks


@contextmanager
def running_networks(jobs: Sequence[Job[Any]], title: str, runner: Runner) -> Iterator[Records]:
    try:
        with runner.run(jobs, title) as outcomes:
            yield accepted_records(outcomes)
    finally:
        measure.release()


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
