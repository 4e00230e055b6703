"""Runs the networks on both sides of a sound submission."""

from __future__ import annotations

from collections.abc import Mapping

from scanjudge.contract.inputs import PREDICTION
from scanjudge.contract.task import Context, Gathered, Scoring
from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.io.names import split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import Extraction
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.measuring import file_jobs
from scanjudge.kinds.ct_generation.references import ReferenceFeatures, collected
from scanjudge.kinds.ct_generation.remarks import Sides
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.summary import Collector, Summary
from scanjudge.kinds.ct_generation.task import CtTask, Truth, extraction_of, running_networks, verify_references
from scanjudge.kinds.ct_generation.training import TrainingSet
from scanjudge.kinds.ct_generation.yardsticks import yardsticks


def gather(scoring: Scoring[CtSpec, Truth], gathered: Gathered) -> None:
    task, context = scoring.task, scoring.context
    spec, references = task.spec, task.truth.references
    extraction = extraction_of(task, context)
    gathered.notices += extraction.notices
    stored = _stored(task, extraction, context, gathered)
    training = None
    if task.truth.training:
        training, notices = task.truth.training.training_set(context.runner, context.limits)
        gathered.notices += notices
        gathered.settings["training"] = training.digest

    files = {case: scoring.files[case][0] for case in (references.cases if spec.paired else sorted(scoring.files))}
    reference, prediction = _measured(task, extraction, context, files, stored, training)
    by_file = sorted(files, key=lambda case: case + split_name(files[case].name)[1])
    sides = Sides(spec, reference.summary, prediction, by_file if spec.paired else None, reference.texts)
    sides.fill(gathered, context.features)

    gathered.references = reference.summary.sha256
    gathered.weight_files = extraction.weight_hashes()
    gathered.settings["overrides"] = spec.overrides()
    gathered.settings["prompts"] = references.prompts and fingerprint(references.prompts)
    gathered.extras |= {"protocol": spec.protocol, "backbones": spec.backbones(), "prepared": stored is not None}
    gathered.extras["files"] = prediction.sha256
    if references.prompts is not None:
        gathered.extras["truncated_prompts"] = reference.truncated
    if reference.truncated:
        cause = f"{count(len(reference.truncated), 'prompt')} truncated to the model's context"
        gathered.notices.append(Finding.general(cause, excerpt(reference.truncated)))
    if prediction.fvd and (context.features or {"kid", "prdc"} & set(spec.metrics)):
        gathered.records["fvd"] = {REFERENCE: reference.summary.fvd_rows(), PREDICTION: prediction.fvd_rows()}
    if context.report:
        gathered.extras["yardsticks"] = yardsticks(spec, reference.summary, prediction)


def _stored(task: CtTask, extraction: Extraction, context: Context, gathered: Gathered) -> ReferenceFeatures | None:
    """The store has no slice features by case, so asking for those means measuring the references again."""
    stored = None
    wants_slices = context.features and "fid" in extraction.networks
    if not (wants_slices and task.references):
        stored, notices = task.truth.references.stored(extraction)
        gathered.notices += notices
    if stored is None:
        verify_references(task, context)
    elif wants_slices:
        cause = "without the reference scans, FID has no interval and no score by group"
        gathered.private_notices.append(Finding.general(cause))
    return stored


def _measured(
    task: CtTask,
    extraction: Extraction,
    context: Context,
    files: Mapping[str, Source],
    reference: ReferenceFeatures | None,
    training: TrainingSet | None,
) -> tuple[ReferenceFeatures, Summary]:
    """Both sides in one run, so that each worker loads its networks once."""
    references, features = task.truth.references, context.features
    jobs = [] if reference else references.jobs(extraction)
    jobs += file_jobs(extraction, files, is_reference=False)
    with running_networks(jobs, f"Scoring {task.rules.id}", context) as records:
        if reference is None:
            collector = Collector(task.spec, halves=context.report)
            reference = references.measured(records, collector, features and features / REFERENCE)
        collector = Collector(task.spec, halves=context.report, reference=reference.summary, training=training)
        return reference, collected(records, collector, features and features / PREDICTION)
