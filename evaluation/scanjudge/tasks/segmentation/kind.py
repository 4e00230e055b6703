"""The segmentation kind's record, and its starter files."""

from __future__ import annotations

import pkgutil
from pathlib import Path

from scanjudge.tasks.kind import Kind, Starter, quoted
from scanjudge.tasks.segmentation.loading import load
from scanjudge.tasks.segmentation.metrics import METRICS
from scanjudge.tasks.segmentation.references import recognises
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.task import SegmentationTask


def starter(task: SegmentationTask) -> Starter:
    dimensions = {grid.ndim for grid in task.rules.cases.values()}
    mode = task.folder.info.mode or ("2d" if dimensions == {2} else "3d_volumetric" if dimensions == {3} else None)
    task_lines = [f"mode: {mode}  # 3d_volumetric, 2d, 3d_instance or 2d_instance"] if mode else []
    spec = task.spec
    empty = "# both_empty: perfect  # Dice 1 and distance 0 for a region absent from both sides, otherwise left out"
    ignore = f"ignore_label: {spec.ignore_label}" if spec.ignore_label else "# ignore_label: 255"
    ignore += "  # the voxels that a reference marks so are left out of both sides"
    if task.rules.label_space is None:
        lines = ["# Instance maps: 0 is background, and every other value one object.", empty, ignore]
        # Where the mode was stated before, the task already has scores, whose keys must stay.
        return Starter(lines, task_lines, metrics=None if task.folder.files.info.mode else ["pq", "dice"])
    regions = f"eval_regions: {quoted(spec.eval_regions)}"
    example = f"# eval_regions: {{whole: {[label for label in task.rules.label_space if label]}}}"
    lines = [
        "# Every value that a prediction may hold. Each label is scored, and its name goes into its keys: Dice_<name>.",
        "label_space:",
        *(f"  {label}: {quoted(name)}" for label, name in task.rules.label_space.items()),
        f"{regions if spec.eval_regions else example}  # unions, instead",
        empty,
        "# skip_empty_reference: [dice]  # these metrics leave out a region that the reference lacks",
        ignore,
    ]
    if len(task.parts) == 1:
        lines.append("# threshold: 0.5  # also accept probability maps, and cut them there")
    return Starter(lines, task_lines)


KIND = Kind(
    name="segmentation",
    title="Segmentation",
    load=load,
    rules=SegmentationRules,
    spec=SegmentationSpec,
    metrics=METRICS,
    part_title="region",
    has_worst_values=True,
    scores_label_maps=True,
    recognises=recognises,
    starter=starter,
    section=Path(__file__).with_name("section.html"),
    predicting=lambda: pkgutil.resolve_name("scanjudge.tasks.segmentation.predicting:schedule"),
)
