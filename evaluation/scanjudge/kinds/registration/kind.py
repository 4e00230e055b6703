"""The registration kind's record: the work on one pair, what is gathered from all, and the organiser's files."""

from pathlib import Path

import numpy as np

from scanjudge.contract.kind import Kind, Subjects
from scanjudge.contract.offers import Audit, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.readers.fields import components_of
from scanjudge.contract.task import Case, Gathered, Scoring
from scanjudge.core.errors import ChallengeError, Finding, count, excerpt
from scanjudge.ground_truth.task_files import SPEC_FILE, TaskFiles
from scanjudge.io.folders import find_file
from scanjudge.kinds.registration.lists import has_list
from scanjudge.kinds.registration.loading import RegistrationTask, load
from scanjudge.kinds.registration.metrics import METRICS
from scanjudge.kinds.registration.report import REPORT, VIEWER
from scanjudge.kinds.registration.spec import RegistrationSpec
from scanjudge.results.cases import ITEMISED, WHOLE

_COMMENTS = {
    "field_units": "voxels, mm or by_file. Without it, only ITK's vector images are taken",
    "landmark_units": "of the tables: voxels, voxels_from_1, lps_mm or ras_mm",
    "jacobian_region": "where SDlogJ and NDV are measured: whole, fixed_mask or moving_image",
}


def is_declared(folder: Path) -> bool:
    """By its list of pairs or, where that is missing or has other columns, by the units in its settings."""
    settings = TaskFiles.read(folder).spec() if find_file(folder, SPEC_FILE) else {}
    return "field_units" in settings or "landmark_units" in settings or has_list(folder)


def subjects(case: Case, spec: RegistrationSpec) -> Subjects:
    """Notes each label's and landmark's value as a fact under its metric's name."""
    from scanjudge.kinds.registration.pair import Registration

    pair = Registration(case, spec)
    case.notes.digest = pair.digest()
    if not pair.labels:
        case.notes.left_out[WHOLE] = ("dice", "hd95")
    names = spec.metrics or ()
    if "tre" in names:
        errors = np.full(len(pair.landmark_errors), pair.largest_tre) if case.failed else pair.landmark_errors
        case.notes.facts["tre"] = (errors.clip(max=pair.largest_tre) if pair.may_fail else errors).tolist()
    if "dice" in names:
        case.notes.facts["dice"] = [0.0 if case.failed else value for value in pair.dice.values()]
    if "hd95" in names:
        case.notes.facts["hd95"] = [pair.largest_hd95 if case.failed else value for value in pair.hd95.values()]
    return [(WHOLE, pair)]


def gather(scoring: Scoring[RegistrationSpec, None], gathered: Gathered) -> None:
    itemised = gathered.extras[ITEMISED] = {}
    for metric in scoring.task.metrics:
        values = {name: case.facts[metric.name] for name, case in scoring.measured.items() if metric.name in case.facts}
        if values and not any(values.values()):
            raise ChallengeError(
                f"No pair has one of the task's labels in both its images, so there is no {metric.key}."
            )
        if values:
            itemised[metric.name] = values
    by_label = itemised.get("dice") or itemised.get("hd95") or {}
    unshared = [case for case in by_label if not by_label[case] and "fixed_labels" in scoring.task.references[case]]
    if unshared:
        cause = f"{count(len(unshared), 'pair')} with no scored label in both images, left out of the labels' keys"
        gathered.private_notices.append(Finding.general(cause, excerpt(unshared)))


def starter_lines(task: RegistrationTask) -> StarterLines:
    lines = []
    for name, comment in _COMMENTS.items():
        value = getattr(task.spec, name)
        lines.append(f"{name}: {value}  # {comment}" if value else f"# {name}: voxels  # {comment}")
    return StarterLines([*lines, f"# labels: {quoted(task.spec.labels or [1, 2])}  # those that are scored"])


def write_zero_fields(task: RegistrationTask, target: Path) -> None:
    """The ground truth holds no perfect field."""
    import nibabel

    for case, grid in task.rules.grids.items():
        image = nibabel.Nifti1Image(np.zeros((*grid.shape, 1, components_of(grid)), np.float32), grid.affine)
        if task.spec.field_units in (None, "mm"):
            image.header.set_intent("vector")
        image.to_filename(target / f"{case}.nii.gz")


KIND = Kind(
    name="registration",
    title="Registration",
    spec=RegistrationSpec,
    load=load,
    subjects=subjects,
    metrics=METRICS,
    gather=gather,
    offers=[
        Recognition(is_declared=is_declared),
        Starter(starter_lines),
        Audit(stand_ins=["all-zero"], write_perfect=write_zero_fields),
        REPORT,
        VIEWER,
    ],
)
