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
    variant("classification", "multi_label", "multi_label", labels=["effusion", "nodule", "mass"]),
    variant("medmnist_c", "multi_label", datasets=["chestmnist"]),
]
# The bundles of CT generation are scored on the sample's backbone and without CLIP, as their weights cannot be had.
BUNDLES = [replace(testing.bundle_task(name), workers=1, variants=1) for name in scanjudge.list_benchmarks()]
CLIP_MODEL = example.GROUND_TRUTH / "chest" / "example-only-clip"
CLIP = variant("ct_generation", "clip", metrics=["clip"], clip={"model": f"local-dir:{CLIP_MODEL}", "slices": 2})
CLIP = replace(CLIP, inherited={"metrics": ["clip"]}, variants=1)  # so that a CLIP score is the leading key
# MS-SSIM resizes every volume to 112³, so CT generation tries all variants without it, and a few with it.
_CT = KINDS["ct_generation"]
_QUICK = {"metrics": [name for name in _CT.settings["metrics"] if name != "ms_ssim"]}
TASKS = [
    *(KINDS | {"ct_generation": replace(_CT, settings=_QUICK)}).values(),
    replace(_CT, name="ct_generation-ms_ssim", settings={"metrics": ["fvd", "ms_ssim"]}, workers=1, variants=1),
    *MODES,
    *(replace(task, name=f"bundle-{task}") for task in BUNDLES),
]
