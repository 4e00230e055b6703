"""What the contract is checked on: every kind with all its metrics, the kinds' other modes, and every bundle."""

from dataclasses import replace

import scanjudge
from scanjudge import example, testing

KINDS = {task.name: task for task in testing.kind_tasks()}


def variant(kind, name, mode=None, **settings):
    task = KINDS[kind]
    return replace(task, name=f"{kind}-{name}", mode=mode, settings=task.settings | settings, workers=1, variants=2)


GRADES = ["none", "mild", "severe"]
MODES = [
    variant("segmentation", "2d", "2d"),
    variant("classification", "multi_class", "multi_class", classes=GRADES),
    variant("classification", "ordinal", "ordinal", classes=GRADES),
    variant("classification", "multi_label", "multi_label", labels=[f"finding_{letter}" for letter in "abcdefghijkl"]),
    variant("points", "landmarks", "landmarks", metrics=["mre", "sdr"]),
    variant("medmnist_c", "multi_label", datasets=["chestmnist"]),
]
# The bundles of CT generation are scored on the sample's backbone and without CLIP, as their weights cannot be had.
BUNDLES = [replace(testing.bundle_task(name), workers=1, variants=1) for name in scanjudge.list_benchmarks()]
CLIP_MODEL = example.GROUND_TRUTH / "chest" / "example-only-clip"
CLIP = variant("ct_generation", "clip", metrics=["clip"], clip={"model": f"local-dir:{CLIP_MODEL}", "slices": 2})
CLIP = replace(CLIP, inherited={"metrics": ["clip"]}, variants=1)  # CLIP is then the default too
# MS-SSIM and the search for copies resize every volume to a large grid, so only a few variants are tried with them.
_CT = KINDS["ct_generation"]
_SLOW = ["ms_ssim", "copies"]
_QUICK = [name for name in _CT.settings["metrics"] if name not in _SLOW]
TASKS = [
    *(KINDS | {"ct_generation": replace(_CT, settings={"metrics": _QUICK})}).values(),
    replace(_CT, name="ct_generation-slow", settings={"metrics": ["fvd", *_SLOW]}, workers=1, variants=1),
    *MODES,
    *(replace(task, name=f"bundle-{task}") for task in BUNDLES),
]
