"""Results to rank, with the names that break pages and tables."""

import json

import numpy as np

from support import write_result

MARKUP = "<img src=x onerror=alert(1)>"
NNUNET = ["nnUNetTrainer__nnUNetPlans__3d_fullres", "nnUNetTrainer__nnUNetPlans__3d_lowres"]
CYRILLIC, CHINESE = "Команда $x^2$", "深度学习团队"


def entries(folder, names, cases=40, centres=0, step=0.05):
    """Name -> result folder. Each entry's Dice is lower by `step` than the last one's. The centres take turns."""
    rng = np.random.default_rng(0)
    difficulty = rng.beta(8, 4, cases)
    results = {}
    for n, name in enumerate(names):
        dice = np.clip(difficulty + rng.normal(-step * n, 0.05, cases), 0, 1)
        hd95 = 10 * (1 - dice) * rng.lognormal(0, 0.3, cases)
        results[name] = write_result(folder / f"entry_{n:02}", dice, hd95)
        details = json.loads((results[name] / "details.json").read_text())
        task = details["tasks"]["t"]
        task["groups"] = [
            {
                "column": "centre",
                "name": f"site {centre}",
                "cases": list(task["per_case"])[centre::centres],
                "scores": {key: (dice if "Dice" in key else hd95)[centre::centres].mean() for key in task["scores"]},
            }
            for centre in range(centres)
        ]
        (results[name] / "details.json").write_text(json.dumps(details))
    return results
