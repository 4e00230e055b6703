"""The commented task files that `init` writes."""

from __future__ import annotations

import json
from collections.abc import Mapping

from scanjudge.tasks.ct_generation.spec import CtSpec


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and keeps any name as text


def task_file(task_id: str, kind: str, mode: str | None) -> str:
    mode_line = f"  mode: {mode}  # 3d_volumetric, 2d, 3d_instance or 2d_instance\n" if mode else ""
    return f"""\
format: 1
task:
  id: {_quoted(task_id)}
  kind: {kind}  # segmentation, ct_generation or medmnist_c
{mode_line}  required: true  # false lets an entry leave this task out
  # modality: CT
  # anatomy: thorax
"""


def segmentation_spec(label_space: Mapping[int, str] | None) -> str:
    if label_space is None:
        labels, metrics = "# Instance maps: 0 is background, and every other value one object.\n", "[pq, dice]"
    else:
        labels, metrics = (
            "# Every value that a prediction may hold. Give the labels their names.\nlabel_space:\n",
            "[dice, hd95]",
        )
        labels += "".join(f"  {label}: {_quoted(name)}\n" for label, name in label_space.items())
        labels += "# What is scored: a name for the key, and the labels that it joins.\neval_regions:\n"
        labels += "".join(f"  {_quoted(name)}: [{label}]\n" for label, name in label_space.items() if label)
    return f"""\
format: 1
{labels}metrics: {metrics}  # dice, iou, hd, hd95, assd, nsd, lesion_dice, lesion_hd95, pq
surface: directed  # as MONAI; pooled is MedPy's, area_weighted is surface-distance's and BraTS 2023's
both_empty: skip  # a region absent from both sides is left out; perfect gives it Dice 1 and distance 0
on_missing: reject  # or worst: a missing or unreadable case takes the worst values
# nsd_tolerance_mm: 1.0  # or one value per region
# penalty_mm: 374  # the distance when one side is empty; by default the grid's diagonal
"""


def ct_spec(has_prompts: bool) -> str:
    spec = CtSpec()
    prompts = (
        ""
        if has_prompts
        else "clip: {prompts: false}  # add prompts.csv (columns: case, prompt) and delete this line\n"
    )
    return f"""\
format: 1
protocol: standard  # open weights; vlm3d-2025 and vlm3d-2026 give the leaderboard's numbers from its weights
metrics: [fvd, clip, fid]
{prompts}# The protocol's defaults:
# fvd: {{backbone: {spec.fvd.backbone}, shape: {list(spec.fvd.shape)}}}
# fid: {{backbone: {spec.fid.backbone}, spacing_mm: {spec.fid.spacing_mm}, shape: {list(spec.fid.shape)}}}
# clip: {{model: {_quoted(spec.clip.model)}}}
"""


MEDMNIST_SPEC = """\
format: 1
thresholds: 0.5  # for the binary and multi-label datasets; or by dataset, as {breastmnist: 0.35}
scores: probabilities  # or logits
# seeds: [0, 1, 2]  # the seeds that every entry must bring
"""
