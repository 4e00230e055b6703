"""The report's heat map of corruptions, and its curves of error against severity."""

from pathlib import Path
from statistics import fmean

from scanjudge.contract.offers import Report
from scanjudge.contract.task import AnyScoring, Gathered
from scanjudge.kinds.medmnist_c.datasets import DATASETS


def _pictures(scoring: AnyScoring, gathered: Gathered) -> dict[str, object]:
    curves = {}
    for name, breakdown in gathered.extras["datasets"].items():
        errors = [breakdown["clean_error"], *breakdown["by_severity"]["error"]]
        curves[name] = {
            "alexnet": [fmean(DATASETS[name].alexnet.values())] * len(errors),
            "alexnet clean": [DATASETS[name].alexnet_clean] * len(errors),
            "prediction": errors,
        }
    corruptions = sorted({corruption for name in curves for corruption in DATASETS[name].alexnet})
    return {"corruptions": corruptions, "curves": curves}


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="dataset")
