"""Runs the networks on both sides of a sound submission."""

from __future__ import annotations

from scanjudge.contract.inputs import PREDICTION
from scanjudge.contract.task import Context, Gathered, Scoring
from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.io.names import split_name
from scanjudge.io.records import fingerprint
from scanjudge.kinds.ct_generation.extraction import Extraction, running_networks
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.references import CtTask, Truth, collected, extraction_of, verify_references
from scanjudge.kinds.ct_generation.remarks import Sides
from scanjudge.kinds.ct_generation.report import yardsticks
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.summary import Collector, Summary


def gather(scoring: Scoring[CtSpec, Truth], gathered: Gathered) -> None:
    task, context = scoring.task, scoring.context
    spec, truth, features = task.spec, task.truth, context.features
    extraction = extraction_of(task, context)
    gathered.notices += extraction.notices
    stored = _stored(task, extraction, context, gathered)
    training = None
    if truth.training:
        training, notices = truth.training.training_set(context.runner, context.limits)
        gathered.notices += notices
        gathered.settings["training"] = training.digest

    # Both sides in one run, so that each worker loads its networks once.
    files = {case: scoring.files[case][0] for case in (truth.cases if spec.paired else sorted(scoring.files))}
    jobs = [] if stored else truth.jobs(extraction)
    jobs += extraction.volume_jobs(files, is_reference=False)
    with running_networks(jobs, f"Scoring {task.rules.id}", context.runner) as records:
        collector = Collector(spec, halves=context.report)
        reference = stored or truth.measured(records, collector, features and features / REFERENCE)
        collector = Collector(spec, halves=context.report, reference=reference, training=training)
        prediction = collected(records, collector, features and features / PREDICTION)
    by_file = sorted(files, key=lambda case: case + split_name(files[case].name)[1])
    Sides(spec, reference, prediction, by_file if spec.paired else None).fill(gathered, features)

    gathered.references = reference.sha256
    gathered.weight_files = extraction.weight_hashes()
    gathered.settings["overrides"] = spec.overrides()
    gathered.settings["prompts"] = truth.prompts and fingerprint(truth.prompts)
    gathered.extras |= {"protocol": spec.protocol, "backbones": spec.backbones(), "prepared": stored is not None}
    gathered.extras["files"] = prediction.sha256
    truncated = [case for case, is_cut in reference.cut.items() if is_cut]
    if truth.prompts is not None:
        gathered.extras["truncated_prompts"] = truncated
    if truncated:
        cause = f"{count(len(truncated), 'prompt')} truncated to the model's context"
        gathered.notices.append(Finding.general(cause, excerpt(truncated)))
    if prediction.fvd and (features or {"kid", "prdc"} & set(spec.metrics)):
        gathered.records["fvd"] = {REFERENCE: reference.fvd_rows(), PREDICTION: prediction.fvd_rows()}
    if context.report:
        gathered.extras["yardsticks"] = yardsticks(spec, reference, prediction)


def _stored(task: CtTask, extraction: Extraction, context: Context, gathered: Gathered) -> Summary | None:
    """The store has no slice features by case, so asking for those means measuring the references again."""
    stored = None
    wants_slices = context.features and "fid" in extraction.networks
    if not (wants_slices and task.references):
        stored, notices = task.truth.stored(extraction)
        gathered.notices += notices
    if stored is None:
        verify_references(task, context)
    elif wants_slices:
        cause = "without the reference scans, FID has no interval and no score by group"
        gathered.private_notices.append(Finding.general(cause))
    return stored
