"""The four metrics. Each has a score for each dataset, and their mean overall."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from scanjudge.contract.evidence import OVERALL, Part, Score, Scores, with_overall
from scanjudge.contract.metric import Metric
from scanjudge.core.types import Array
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.kinds.medmnist_c.evidence import Images
from scanjudge.stats.intervals import UNBOUNDED, Bounds

_MANY_IMAGES = 2000
_FEWER_RESAMPLES = 100


def _by_dataset(metric: str, bounds: Bounds, images: Images, weights: Array, settings: object) -> Scores:
    """A dataset counts whole or not at all, as a group takes whole cases. A first-order AUC can pass its bounds."""
    hit_or_miss = metric == "be"  # an image tends to be right under all corruptions, or wrong under all
    scores: dict[Part, Score] = {}
    for dataset, _, span in images.spans():
        draws = np.clip(dataset.total(metric, weights[:, span]), *bounds)
        scores[dataset.name] = Score(draws, images.class_masks[dataset.name], hit_or_miss)
    overall = with_overall(scores)
    if scores:  # a mean over fewer datasets would be another score
        overall[OVERALL].draws[np.isnan([score.draws for score in scores.values()]).any(axis=0)] = np.nan
    return overall


def _auc(key: str, gist: str) -> Metric:
    name = key.lower()
    reduce = partial(_by_dataset, name, (0, 1))
    return Metric(name=name, key=key, higher_is_better=True, reduce=reduce, best=1.0, worst=0.0, description=gist)


METRICS = (
    Metric(
        name="be",
        key="BE",
        higher_is_better=False,
        reduce=partial(_by_dataset, "be", (0, np.inf)),
        best=0.0,
        description="The balanced error under each corruption, in percent of AlexNet's.",
    ),
    Metric(
        name="rbe",
        key="rBE",
        higher_is_better=False,
        reduce=partial(_by_dataset, "rbe", UNBOUNDED),
        description="What each corruption adds to the balanced error, in percent of what it adds to AlexNet's.",
        caveat="rBE can reward worse predictions. BE is the safer ranking.",
    ),
    _auc("AUC", "MedMNIST's AUC on the clean images."),
    _auc("AUC_corrupted", "MedMNIST's AUC, as a mean over corruptions and severities."),
)
METRIC_NAMES = [metric.name for metric in METRICS]


def fitted(metric: Metric, images: Mapping[str, int]) -> Metric:
    """For a task with so many images in each dataset. BE's worst value lets an interval allow for unseen errors."""
    if metric.name == "be" and images:
        all_wrong = [fmean(100 / error for error in DATASETS[name].alexnet.values()) for name in images]
        return replace(metric, worst=max(all_wrong))
    if metric.plugin and sum(images.values()) > _MANY_IMAGES:
        return replace(metric, resamples=min(metric.resamples, _FEWER_RESAMPLES))
    return metric
