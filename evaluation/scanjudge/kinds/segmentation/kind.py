"""The segmentation kind's record, and its starter files."""

import pkgutil

from scanjudge.contract.kind import Kind
from scanjudge.contract.offers import Predicting, Recognition, Starter, StarterLines, quoted
from scanjudge.kinds.segmentation.gather import AUDIT, gather
from scanjudge.kinds.segmentation.loading import SegmentationTask, load, recognises
from scanjudge.kinds.segmentation.metrics import METRICS
from scanjudge.kinds.segmentation.rater_metrics import RATER_METRICS
from scanjudge.kinds.segmentation.ratings import subjects
from scanjudge.kinds.segmentation.report import REPORT, VIEWER
from scanjudge.kinds.segmentation.spec import SegmentationSpec, has_instance_maps
from scanjudge.kinds.segmentation.type_metrics import TYPE_METRICS


def starter_lines(task: SegmentationTask) -> StarterLines:
    dimensions = {grid.ndim for grid in task.rules.grids.values()}
    mode = task.folder.info.mode or ("2d" if dimensions == {2} else "3d_volumetric" if dimensions == {3} else None)
    task_lines = [f"mode: {mode}  # 3d_volumetric, 2d, 3d_instance or 2d_instance"] if mode else []
    spec = task.spec
    empty = "# both_empty: perfect  # Dice 1 and distance 0 for a region absent from both sides, otherwise left out"
    ignore = f"ignore_label: {spec.ignore_label}" if spec.ignore_label else "# ignore_label: 255"
    ignore += "  # the voxels that a reference marks so are left out of both sides"
    if has_instance_maps(task.folder):
        lines = ["# Instance maps: 0 is background, and every other value one object.", empty, ignore]
        lines.append("# instance_types: {1: tumour, 2: immune}  # if a second channel has each object's type, for mpq")
        if task.folder.files.info.mode:  # it was stated before, so the task already has scores, whose keys must stay
            return StarterLines(lines, task_lines)
        return StarterLines([*lines, "metrics: [pq, dice]"], task_lines, has_metrics=True)
    label_space = {0: "background"} | (spec.label_space or {})
    labels = [f"  {label}: {quoted(name)}" for label, name in label_space.items()]
    if task.folder.structures and not task.folder.dataset:  # the values are ours, and no label map's
        heading = "# Each structure of the references is scored. To choose some, or to number them for label maps:"
        return StarterLines([heading, "# label_space:", *(f"# {line}" for line in labels), empty], task_lines)
    unions = f"eval_regions: {quoted(spec.eval_regions)}"
    example = f"# eval_regions: {{whole: {[label for label in label_space if label]}}}"
    lines = [
        "# Every value that a prediction may hold. Each label is scored, and its name goes into its keys: Dice_<name>.",
        "label_space:",
        *labels,
        f"{unions if spec.eval_regions else example}  # unions, instead",
        empty,
        "# skip_empty_reference: [dice]  # these metrics leave out a region that the reference lacks",
        ignore,
    ]
    if len(spec.regions()) == 1:
        lines.append("# threshold: 0.5  # also accept probability maps, and cut them there")
    lines.append("# probabilities: with_labels  # or alone: a map for each label, which ece and the like score")
    if task.folder.has_raters:
        lines.append("consensus: majority  # or union, intersection, or unanimous, which leaves disputed voxels out")
    return StarterLines(lines, task_lines)


KIND = Kind(
    name="segmentation",
    title="Segmentation",
    spec=SegmentationSpec,
    load=load,
    subjects=subjects,
    metrics=(*METRICS, *TYPE_METRICS, *RATER_METRICS),
    gather=gather,
    offers=[
        Recognition(fits=recognises),
        Starter(starter_lines),
        AUDIT,
        REPORT,
        VIEWER,
        Predicting(lambda: pkgutil.resolve_name("scanjudge.kinds.segmentation.predicting:schedule")),
    ],
)
