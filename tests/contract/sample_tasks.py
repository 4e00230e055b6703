"""What the contract is checked on: every kind with all its metrics, the kinds' other modes, and every bundle."""

import re
from dataclasses import replace
from functools import partial

import scanjudge
from scanjudge import example, testing

KINDS = {task.name: task for task in testing.kind_tasks()}
# Specificity has a task of its own below, so that the other tasks' recorded keys stay as they are.
_WITHOUT_SPECIFICITY = [name for name in KINDS["classification"].settings["metrics"] if name != "specificity"]
KINDS["classification"] = replace(KINDS["classification"], settings={"metrics": _WITHOUT_SPECIFICITY})


def variant(kind, name, mode=None, **settings):
    task = KINDS[kind]
    return replace(task, name=f"{kind}-{name}", mode=mode, settings=task.settings | settings, workers=1, variants=2)


def sample_with_groups(sample, truth, entry, rng, skill, settings):
    """Two groups in each column that a key is taken across."""
    needed = sample(truth, entry, rng, skill, settings)
    text = " ".join(path.read_text() if path.suffix == ".csv" else str(path.name) for path in truth.rglob("*"))
    cases = sorted(set(re.findall(r"case_\d+", text)))
    columns = sorted({rule["over"] for rule in settings["group_keys"].values()})
    rows = [["case", *columns], *([case, *["AB"[n % 2]] * len(columns)] for n, case in enumerate(cases))]
    (truth / "groups.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    return needed


def with_groups(task):
    has_group_keys = "group_keys" in {**task.inherited, **task.settings}
    return replace(task, sample=partial(sample_with_groups, task.sample)) if has_group_keys else task


_OF_RATERS = ["dice", "hd95", "rater_dice", "level_dice", "confidence", "brier", "ece", "volume_crps"]
_NOT_CURVAS = {"consensus": "majority", "skip_empty_reference": [], "ranking": None}
RATERS = variant("segmentation", "raters", extends="curvas24", metrics=_OF_RATERS, **_NOT_CURVAS)
RATERS = replace(RATERS, inherited=testing.bundle_task("curvas24").inherited, variants=1)
TYPED = variant("segmentation", "typed", "2d_instance", metrics=["mpq", "class_pq", "dice"], array_file="labels.npy")
TYPED = replace(TYPED, settings=TYPED.settings | {"instance_types": {1: "tumour", 2: "immune"}}, variants=1)
GRADES = ["none", "mild", "severe"]
MODES = [
    variant("segmentation", "2d", "2d"),
    RATERS,
    TYPED,
    variant("classification", "multi_class", "multi_class", classes=GRADES),
    variant("classification", "ordinal", "ordinal", classes=GRADES),
    variant("classification", "multi_label", "multi_label", labels=[f"finding_{letter}" for letter in "abcdefghijkl"]),
    variant("points", "landmarks", "landmarks", metrics=["mre", "sdr"]),
    variant("classification", "specificity", metrics=["auroc", "specificity"]),
    variant("regression", "survival", "survival", metrics=["c_index"], larger_means="higher_risk"),
    variant("regression", "worst_site", group_keys={"Worst": {"key": "MAE", "over": "site", "take": "worst"}}),
    replace(variant("synthesis", "ms_ssim", metrics=["ms_ssim"], ssim_window=3), variants=1),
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
    *map(with_groups, MODES),
    *(with_groups(replace(task, name=f"bundle-{task}")) for task in BUNDLES),
]
