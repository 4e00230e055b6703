"""A generation task: which jobs a submission needs, and how their records become a result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from scanjudge.core.console import log
from scanjudge.core.errors import Finding, blame_ground_truth, count, excerpt
from scanjudge.execution.jobs import Job
from scanjudge.execution.plugin_code import Plugin
from scanjudge.execution.runner import Runner, accepted_records
from scanjudge.features import measure
from scanjudge.features.settings import PLANES
from scanjudge.io.folders import children
from scanjudge.io.images import copy_image
from scanjudge.io.names import is_image, split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.results.keys import Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context, Task
from scanjudge.tasks.ct_generation import metrics, scoring, views
from scanjudge.tasks.ct_generation.extraction import Extraction, extraction_for
from scanjudge.tasks.ct_generation.measuring import file_jobs
from scanjudge.tasks.ct_generation.prompts import find_prompts
from scanjudge.tasks.ct_generation.references import ReferenceFeatures, References, collected
from scanjudge.tasks.ct_generation.rules import CtRules
from scanjudge.tasks.ct_generation.spec import CtSpec
from scanjudge.tasks.ct_generation.summary import Collector, Summary
from scanjudge.tasks.ct_generation.training import TrainingSet
from scanjudge.tasks.ct_generation.training_folder import TrainingFolder
from scanjudge.tasks.ct_generation.yardsticks import yardsticks
from scanjudge.tasks.rules import Files

_RELIABLE_CASES = 100


@dataclass(frozen=True)
class _Known:
    """What is at hand before any generated volume is measured."""

    extraction: Extraction
    stored: ReferenceFeatures | None
    training: TrainingSet | None
    notices: list[Finding]


@dataclass(frozen=True, kw_only=True)
class CtTask(Task):
    rules: CtRules
    spec: CtSpec
    references: References
    training: TrainingFolder | None  # with `copies` only
    plugins: Sequence[Plugin]  # they may register backbones

    def score_keys(self) -> list[Key]:
        keys = []
        for metric in self.metrics:
            keys.append(metric.score_key)
            if metric.name == metrics.FID.name:
                keys += map(metrics.plane_key, PLANES)
        return keys

    def first_pass(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]:
        # Under the wrong `intensity` both sides are unusable, and it is the setting that must be named.
        if not self.references.store.path.exists():
            for file in islice(self.references.scans.values(), 1):
                with blame_ground_truth(file.name):
                    self.spec.reading().from_file(file, context.limits, is_reference=True)
        return super().first_pass(cases, context)

    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        order = self.references.cases if self.spec.paired else sorted(accepted.files)
        files = {case: accepted.files[case][0] for case in order}
        known = self._known(runner, context)
        reference, prediction = self._measured(files, known, runner, context)
        by_file = sorted(files, key=lambda case: case + split_name(files[case].name)[1])
        pairing = scoring.Pairing(by_file, reference.texts) if self.spec.paired else None
        sides = scoring.Sides(reference.summary, prediction, pairing)

        result = scoring.score(self.spec, sides)
        self._describe(result, known, reference)
        result.extras["files"] = prediction.sha256
        if prediction.fvd and (context.features or {"kid", "prdc"} & set(self.spec.metrics)):
            real, generated = sides.fvd_rows()
            result.resampling["fvd"] = {"reference": real, "prediction": generated, "by_name": True}
        if context.report:
            result.extras["yardsticks"] = yardsticks(self.spec, reference.summary, prediction)
            result.pictures = views.pictures(self.spec, self.references, files, sides, result, context.limits)
        return result

    def summary(self) -> str:
        return f"{self.rules.kind} ({self.spec.protocol}; {', '.join(self.spec.backbones().values()) or 'no network'})"

    def settings_files(self) -> list[Path]:
        if not self.spec.backbones().get("clip", "").startswith("local-dir:"):
            return []
        model = self.folder.home / self.spec.clip.model.removeprefix("local-dir:")
        return [path for path in children(model) if path.is_file() and not is_image(path.name)]

    def companion_files(self) -> list[Path]:
        prompts = find_prompts(self.folder.data, self.folder.home)
        return [path for path in (prompts, self.training and self.training.store.path) if path and path.exists()]

    def prepared_files(self) -> list[Path]:
        stores = [self.references.store, *([self.training.store] if self.training else [])]
        return [store.path for store in stores if store.path.exists()]

    def superseded_folders(self) -> list[Path]:
        return [self.training.path] if self.training and self.training.path and self.training.is_superseded() else []

    def write_perfect_submission(self, target: Path) -> None:
        """Where `count` asks for more volumes than there are references, they are repeated."""
        scans = list(self.references.scans.values())
        if self.spec.paired or not scans:
            super().write_perfect_submission(target)
            return
        target.mkdir(parents=True, exist_ok=True)
        for n in range(self.spec.count or len(scans)):
            copy_image(scans[n % len(scans)], target, f"volume_{n}")

    def _extraction(self, context: Context) -> Extraction:
        return extraction_for(
            self.spec,
            self.folder.home,
            plugins=self.plugins,
            weights=context.weights,
            offline=context.offline,
            limits=context.limits,
        )

    def _known(self, runner: Runner, context: Context) -> _Known:
        extraction, stored, training = self._extraction(context), None, None
        notices = list(extraction.notices)
        # The store has no slice features by case, so asking for those means measuring the references again.
        if not (context.features and "fid" in extraction.networks and self.references.scans):
            stored, why_not = self.references.stored(extraction)
            notices += why_not
        if stored is None:
            self._verify_references(runner, context)  # in seconds, before the networks take minutes
        if self.training:
            training, about_training = self.training.training_set(runner, context.limits)
            notices += about_training
        return _Known(extraction, stored, training, notices)

    def _measured(
        self, files: Mapping[str, Source], known: _Known, runner: Runner, context: Context
    ) -> tuple[ReferenceFeatures, Summary]:
        """Both sides in one run, so that each worker loads its networks once."""
        jobs = [] if known.stored else self.references.jobs(known.extraction)
        jobs += file_jobs(known.extraction, files, is_reference=False)

        def slices(side: str) -> Path | None:
            return context.features / side if context.features else None

        try:
            with runner.run(jobs, f"Scoring {self.rules.id}") as outcomes:
                records = accepted_records(outcomes)
                reference = known.stored or self.references.measured(
                    records, Collector(self.spec, halves=context.report), slices("reference")
                )
                collector = Collector(
                    self.spec, halves=context.report, reference=reference.summary, training=known.training
                )
                return reference, collected(records, collector, slices("prediction"))
        finally:
            measure.release()

    def _describe(self, result: TaskResult, known: _Known, reference: ReferenceFeatures) -> None:
        prompts = self.references.prompts
        result.settings = self.spec.scoring()
        result.settings |= {"overrides": self.spec.overrides(), "prompts": prompts and fingerprint(prompts)}
        if known.training:
            result.settings["training"] = known.training.digest
        result.weights = known.extraction.weight_hashes()
        result.notices += known.notices
        result.extras |= {
            "protocol": self.spec.protocol,
            "backbones": self.spec.backbones(),
            "prepared": known.stored is not None,
        }
        if prompts is not None:
            result.extras["truncated_prompts"] = reference.truncated
        if reference.truncated:
            cause = f"{count(len(reference.truncated), 'prompt')} truncated to the model's context"
            result.notices.append(Finding("", cause, excerpt(reference.truncated)))

    def _verify_references(self, runner: Runner, context: Context) -> None:
        scans, limits = self.references.scans, context.limits
        jobs = [self.rules.verification(case, (file,), limits, reference=True) for case, file in scans.items()]
        runner.records(jobs, "Checking the ground truth")

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        self._verify_references(runner, context)
        warnings, cases = [], len(self.references.cases)
        if 0 < cases < _RELIABLE_CASES and {"fvd", "fid"} & set(self.spec.metrics):
            cause = f"with {count(cases, 'case')}, a Fréchet distance is noisy and biased"
            warnings.append(Finding("", cause, fix=f"Aim for {_RELIABLE_CASES} or more."))
        return warnings

    def prepare(self, runner: Runner, context: Context) -> list[Finding]:
        extraction = self._extraction(context)
        notices = [*extraction.notices, *extraction.export()]
        if self.references.cases:
            notices += self._prepared_references(extraction, runner).notices
        if self.training and self.training.is_present:
            notices += self.training.prepare(runner, context.limits)
        return notices + extraction.estimate(runner, self.references.scans)

    def _prepared_references(self, extraction: Extraction, runner: Runner) -> Summary:
        stored, _ = self.references.stored(extraction)
        if stored:
            log.info("%s: the prepared features are up to date", self.rules.id)
            return stored.summary
        try:
            with runner.run(self.references.jobs(extraction), f"Preparing {self.rules.id}") as outcomes:
                return self.references.write_store(accepted_records(outcomes), extraction)
        finally:
            measure.release()
