"""Seeded phantoms for scanjudge.testing, and a backbone that needs no weights. The lazy entry is all air."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from scanjudge.kinds.ct_generation.spec import CHOICE_NAMES

METRICS = CHOICE_NAMES
BACKBONE = """
import numpy as np
from scanjudge.plugins import register_backbone

@register_backbone("moments", takes="slices")
def build(paths):
    return lambda images: np.stack([moment(images, axis=(1, 2, 3)) for moment in (np.mean, np.std, np.max)], axis=1)
"""
NEEDED = {
    "fvd": {"backbone": "moments", "shape": [12, 16, 16]},
    "fid": {"backbone": "moments", "spacing_mm": 20, "shape": [16, 16, 16], "slice_stride": 4},
    "prdc": {"neighbours": 2},
    "ms_ssim": {"max_volumes": 2},
}


def sample(
    truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """CLIP needs a model, so it is scored only where the settings name one."""
    metrics = [name for name in settings.get("metrics", ["fvd", "fid"]) if name != "clip" or "clip" in settings]
    radius = np.linalg.norm(np.indices((16, 16, 12)).T - [7.5, 7.5, 5.5], axis=-1).T
    for case in range(8):
        reference, trained_on = (
            np.where(radius < rng.uniform(4, 8), rng.normal(rng.uniform(-100, 100), 80, radius.shape), -1000)
            for _ in range(2)
        )
        prediction = -1000 + skill**0.25 * (reference + 1000 + (1 - skill) * rng.normal(0, 60, radius.shape))
        volumes = {truth: reference, entry: prediction}
        if "copies" in metrics:
            volumes[truth / "training"] = trained_on
        for folder, voxels in volumes.items():
            folder.mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(voxels.astype(np.int16), np.diag([20, 20, 25, 1]))
            nibabel.save(image, folder / f"case_{case:02}.nii.gz")
    (truth / "prompts.csv").write_text("case,prompt\n" + "".join(f"case_{n:02},{n} nodules.\n" for n in range(8)))
    (truth / "moments.py").write_text(BACKBONE)
    return NEEDED | {"metrics": metrics}
