"""A CT-generation task: its references, prepared or fresh, its jobs and their reduction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.console import log
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, count, excerpt
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job
from scanjudge.execution.runner import Runner, accepted_records
from scanjudge.features import measure
from scanjudge.features.volumes import HISTOGRAM_EDGES_HU
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import children
from scanjudge.io.names import is_image, split_name
from scanjudge.io.records import fingerprint, read_record, write_record
from scanjudge.io.source import Source
from scanjudge.results.folder import writing_to
from scanjudge.results.keys import Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context, Task
from scanjudge.tasks.ct_generation import scoring
from scanjudge.tasks.ct_generation.extraction import Extraction, extraction_for
from scanjudge.tasks.ct_generation.prompts import PROMPT_FILES, find_prompts, match_prompts, read_entries
from scanjudge.tasks.ct_generation.rules import CtRules
from scanjudge.tasks.ct_generation.spec import PLANES, CtSpec
from scanjudge.tasks.ct_generation.summary import Summary
from scanjudge.tasks.ct_generation.views import sample_cases
from scanjudge.tasks.kind import Definition

Measured = Iterable[tuple[Job[Any], Record]]
PREPARED = "prepared.features"
_RELIABLE_CASES = 100
_AGAIN = "Run `scanjudge prepare` again where the scans are."


@dataclass(frozen=True, kw_only=True)
class CtTask(Task):
    """`references` is empty when only their prepared features were shipped."""

    rules: CtRules
    spec: CtSpec
    references: dict[str, Source]
    prompts: dict[str, str] | None

    def score_keys(self) -> list[Key]:
        return self.spec.score_keys(self.prompts is not None or (self.spec.clip.prompts and not self.rules.cases))

    def _networks(self, context: Context) -> Extraction:
        return extraction_for(
            self.spec, self.folder.home, weights=context.weights, offline=context.offline, limits=context.limits
        )

    def _read_prepared(self, extraction: Extraction) -> Record:
        record = extraction.read_store(_store_path(self.folder), self.rules.cases, self.prompts)
        for case, file in self.references.items():
            with blame_ground_truth(file.name):
                sha256 = file.sha256()
            if sha256 != record["sha256"][case]:
                raise BadFileError("stored for other files, weights or settings")
        return record

    def _usable_store(self, extraction: Extraction, context: Context) -> tuple[Record | None, list[Finding]]:
        # The store has no per-case slice features, so asking for those means running the references again.
        wants_slices = context.features and "fid" in extraction.networks and self.references
        if not _store_path(self.folder).exists() or wants_slices:
            return None, []
        try:
            return self._read_prepared(extraction), []
        except BadFileError as error:
            if not self.references:
                raise _unusable_store(self.rules.id, error.cause) from None
            return None, [Finding("", f"prepared features were not used: {error.cause}", fix=_AGAIN)]

    def _reference_checks(self, context: Context) -> list[Job[Any]]:
        return [
            self.rules.verification(c, (file,), context.limits, reference=True) for c, file in self.references.items()
        ]

    def _reference_jobs(self, extraction: Extraction) -> list[Job[Any]]:
        texts = [] if self.prompts is None else [extraction.text_job(list(self.prompts.values()))]
        in_order = {case: self.references[case] for case in self.rules.cases}
        return [*texts, *extraction.volume_jobs(in_order, is_reference=True)]

    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        extraction = self._networks(context)
        prepared, notices = self._usable_store(extraction, context)
        files = {case: accepted.files[case][0] for case in self.rules.cases}
        jobs: list[Job[Any]] = extraction.volume_jobs(files, is_reference=False)
        if not prepared:
            runner.records(self._reference_checks(context), "Checking the ground truth")
            jobs = self._reference_jobs(extraction) + jobs
        with runner.run(jobs, f"Scoring {self.rules.id}") as outcomes:
            result = self._reduce(accepted_records(outcomes), extraction, prepared, context)
        result.notices += notices
        if context.report:
            result.pictures["samples"] = sample_cases(
                result, files, self.references, self.prompts or {}, context.limits
            )
        return result

    def _kept(self, measured: Measured, side: str, folder: Path | None) -> Iterator[tuple[str, Record]]:
        """The next volume of each case, written to the feature store on its way through."""
        for n, (job, record) in enumerate(islice(measured, len(self.rules.cases))):
            if folder and (slices := {plane: record[plane] for plane in PLANES if plane in record}):
                with writing_to(folder.parents[2]):
                    write_record(folder / side / f"{n}.npz", slices, record["sha256"])
            yield job.case, record

    def _reduce(
        self, measured: Measured, extraction: Extraction, prepared: Record | None, context: Context
    ) -> TaskResult:
        stream, suffixes = iter(measured), {}

        def noting_suffixes() -> Measured:
            for job, record in stream:
                suffixes[job.case] = split_name(job.files[0].name)[1]
                yield job, record

        try:
            texts = prepared or (next(stream)[1] if self.prompts is not None else {})
            if prepared:
                reference = Summary.from_record(prepared)
            else:
                reference = Summary.of(self._kept(stream, "reference", context.features), context.report)
            prediction = Summary.of(self._kept(noting_suffixes(), "prediction", context.features), context.report)
            next(stream, None)  # ends the workers, whose memory the distances below may need
        finally:
            measure.release()
        vectors = dict(zip(self.rules.cases, texts["text"], strict=True)) if self.prompts is not None else {}
        order = sorted(self.rules.cases, key=lambda case: case + suffixes[case])
        result = scoring.score(self.spec, reference, prediction, vectors, order)
        self._describe(result, texts, extraction)
        result.extras |= {"prepared": bool(prepared), "files": prediction.sha256}
        if context.features and reference.fvd:
            sides = {"reference": reference, "prediction": prediction}
            result.resampling["fvd"] = {name: np.stack([side.fvd[c] for c in order]) for name, side in sides.items()}
        if context.report:
            result.extras["yardsticks"] = scoring.yardsticks(reference, prediction)
            result.pictures["histograms"] = {"reference": reference.histogram, "prediction": prediction.histogram}
            result.pictures["histogram_hu"] = ((HISTOGRAM_EDGES_HU[1:] + HISTOGRAM_EDGES_HU[:-1]) / 2).tolist()
        return result

    def _describe(self, result: TaskResult, texts: Record, extraction: Extraction) -> None:
        unused = {"fvd", "clip", "fid"} - set(self.spec.metrics)
        result.settings = {name: value for name, value in self.spec.scoring().items() if name not in unused}
        result.settings |= {"overrides": self.spec.overrides(), "prompts": self.prompts and fingerprint(self.prompts)}
        result.weights = extraction.weight_hashes()
        result.notices += extraction.notices
        result.extras |= {
            "protocol": self.spec.protocol,
            "backbones": self.spec.backbones(),
        }
        if self.prompts is not None:
            cut = [case for case, is_cut in zip(self.rules.cases, texts["cut"], strict=True) if is_cut]
            result.extras["truncated_prompts"] = cut
            if cut:
                result.notices.append(
                    Finding("", f"{count(len(cut), 'prompt')} truncated to the model's context", excerpt(cut))
                )
        if "fid" in self.spec.metrics and len(self.rules.cases) > (self.spec.fid.max_cases or len(self.rules.cases)):
            result.notices.append(Finding("", f"FID counts the first {self.spec.fid.max_cases} cases only"))

    def summary(self) -> str:
        return f"{self.rules.kind} ({self.spec.protocol}; {', '.join(self.spec.backbones().values())})"

    def settings_files(self) -> list[Path]:
        if "clip" not in self.spec.metrics or not self.spec.clip.model.startswith("local-dir:"):
            return []
        model = self.folder.home / self.spec.clip.model.removeprefix("local-dir:")
        return [path for path in children(model) if path.is_file() and not is_image(path.name)]

    def companion_files(self) -> list[Path]:
        return [path] if (path := find_prompts(self.folder.data, self.folder.home)) else []

    def prepared_files(self) -> list[Path]:
        return [path] if (path := _store_path(self.folder)).exists() else []

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        with runner.run(self._reference_checks(context), "Reading references") as outcomes:
            list(outcomes)
        if 0 < len(self.rules.cases) < _RELIABLE_CASES and {"fvd", "fid"} & set(self.spec.metrics):
            cause = f"with {count(len(self.rules.cases), 'case')}, a Fréchet distance is noisy and biased"
            return [Finding("", cause, fix=f"Aim for {_RELIABLE_CASES} or more.")]
        return []

    def prepare(self, runner: Runner, context: Context) -> list[Finding]:
        extraction = self._networks(context)
        extraction.export()
        if not self.rules.cases:
            return list(extraction.notices)
        try:
            self._read_prepared(extraction)
        except BadFileError as error:
            if not self.references:
                raise _unusable_store(self.rules.id, error.cause) from None
        else:
            log.info("%s: the prepared features are up to date", self.rules.id)
            return list(extraction.notices)
        try:
            with runner.run(self._reference_jobs(extraction), f"Preparing {self.rules.id}") as outcomes:
                stream = ((job, outcome.record) for job, outcome in outcomes)
                texts = next(stream)[1] if self.prompts is not None else {}
                record = Summary.of(((job.case, record) for job, record in stream), halves=True).to_record() | texts
        finally:
            measure.release()
        with writing_to(self.folder.data):
            write_record(self.folder.data / PREPARED, record, extraction.store_key(self.rules.cases, self.prompts))
        return list(extraction.notices)


def _unusable_store(task: str, cause: str) -> ChallengeError:
    return ChallengeError(f"Task {task} has no scans, and its prepared features cannot be used: {cause}. {_AGAIN}")


def _store_path(folder: TaskFolder) -> Path:
    return folder.data / PREPARED if (folder.data / PREPARED).exists() else folder.home / PREPARED


def _cases(folder: TaskFolder) -> list[str]:
    """In the order of `<case>.nii.gz`, from which the official FID takes its first hundred."""
    cases: Iterable[str] = folder.references
    if not cases and _store_path(folder).exists():
        try:
            cases = read_record(_store_path(folder), arrays=False)["cases"]
        except BadFileError as error:
            raise _unusable_store(folder.id, error.cause) from None
        if folder.listed_cases is not None and set(folder.listed_cases) != set(cases):
            raise _unusable_store(folder.id, "the manifest lists other cases")
    return sorted(cases, key=lambda case: f"{case}.nii.gz")


def _check_size(spec: CtSpec, cases: int, task: str) -> None:
    if cases == 1 and {"fvd", "fid"} & set(spec.metrics):
        raise ChallengeError(f"Task {task} has one case, and a Fréchet distance needs at least two.")
    if "fvd" in spec.metrics and spec.fvd.chunk_size and cases % spec.fvd.chunk_size == 1:
        raise ChallengeError(
            f"Task {task} has {cases} cases, so FVD's last chunk of {spec.fvd.chunk_size} holds one case and has no "
            "covariance; the official evaluator would drop FVD_CTNet. "
            "Add or remove a case, or set fvd.chunk_size to null."
        )


def load(definition: Definition) -> CtTask:
    folder = definition.folder
    spec, cases = definition.spec(CtSpec), _cases(folder)
    undecided = (definition.inferred and "metrics" not in folder.raw_spec) or (
        folder.initialising and not folder.raw_spec
    )
    folder.require_cases(len(cases))
    _check_size(spec, len(cases), folder.id)
    networks = ", ".join(f"{metric} on {name}" for metric, name in spec.backbones().items())
    cause = f"protocol {spec.protocol}: {networks}"
    if spec.protocol in ("standard", "quick") or spec.overrides():
        changes = f", with {excerpt(spec.overrides())} changed" if spec.overrides() else ""
        cause += f"{changes}; these numbers are not comparable with the VLM3D leaderboard"
    notices = [Finding("", cause)]
    if folder.info.description:
        notices.append(Finding("", folder.info.description.rstrip(".")))

    prompts = None
    if "clip" in spec.metrics and spec.clip.prompts and cases:
        if path := find_prompts(folder.data, folder.home):
            prompts, lacking = match_prompts(read_entries(path), cases, spec.clip)
            notices += lacking
        elif undecided and spec.protocol in ("standard", "quick"):
            notices.append(
                Finding("", f"task {folder.id} has no prompts, so CLIPScore and CLIPScore_mean are left out")
            )
        else:
            raise ChallengeError(
                f"Task {folder.id} scores CLIP but has no prompts. Add one of {excerpt(PROMPT_FILES)} "
                "beside its task files, or set `clip: {prompts: false}` to keep CLIPScore_I2I alone."
            )
    rules = CtRules(**folder.common_rules(spec), cases=cases, **asdict(spec.reading()))
    has_prompts = prompts is not None or (spec.clip.prompts and not cases)
    metrics = [definition.available[key.metric] for key in spec.score_keys(has_prompts) if key.part is None]
    return CtTask(
        folder=folder,
        rules=rules,
        spec=spec,
        metrics=metrics,
        notices=notices,
        references=folder.references,
        prompts=prompts,
    )
