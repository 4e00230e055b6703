"""The answers as a result stores them, and their scores under the bootstrap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from scanjudge.core.schema import Settings
from scanjudge.core.types import Array, Record
from scanjudge.results.keys import FAILED, Key
from scanjudge.stats.bootstrap import draw_counts
from scanjudge.tasks.classification.labels import Scheme
from scanjudge.tasks.classification.metrics import Answers, scores_of
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.resampling import Resampled, Resampling

STORED = "answers"
_BLOCK_VALUES = 1 << 20  # resamples are drawn a few at a time, to bound memory


def stored(answers: Answers, cases: Sequence[str], failed: Array) -> Record:
    arrays = {"reference": answers.reference, "prediction": answers.prediction, "probability": answers.probability}
    if answers.failed is not None:
        arrays["unanswered"] = answers.failed
    return {"scheme": asdict(answers.scheme), "cases": cases, "failed": failed, **arrays}


def _read(resampling: Resampling) -> list[tuple[Answers, Array]]:
    """Each entry's answers, and which of them failed, in the first entry's order of cases."""
    if STORED not in resampling.memo:
        found = []
        order: Sequence[str] = ()
        for entry in resampling.entries:
            record = entry.resampling(resampling.task, STORED, " with --details")
            scheme, cases = Scheme(**record["scheme"]), record["cases"]
            order = order or (resampling.group.cases if resampling.group else cases)
            places = {case: place for place, case in enumerate(cases)}
            picks = np.array([places[case] for case in order], int)
            arrays = (record["reference"], record["prediction"], record["probability"], record.get("unanswered"))
            answers = Answers(scheme, *arrays)
            found.append((answers.of_cases(picks), record["failed"][picks]))
        resampling.memo[STORED] = found
    entries: list[tuple[Answers, Array]] = resampling.memo[STORED]
    return entries


def _settings(resampling: Resampling, metric: Metric) -> Settings | None:
    given = resampling.results[0].provenance.settings
    return metric.settings(**{name: given[name] for name in metric.settings.model_fields}) if metric.settings else None


def _draws(resampling: Resampling, name: str, answers: Answers, failed: Array) -> dict[str | None, Array]:
    """Every entry and metric gets the same resamples, since the generator starts anew."""
    rng, blocks = resampling.rng(), defaultdict[str | None, list[Array]](list)
    size = max(1, _BLOCK_VALUES // max(len(failed), len(answers.scheme.classes) ** 2))
    for start in range(0, resampling.resamples, size):
        weights = draw_counts(rng, min(size, resampling.resamples - start), np.zeros(len(failed)))
        if name == FAILED:
            blocks[None].append(weights @ failed)
            continue
        metric = resampling.metrics[name]
        for part, scores in scores_of(metric, _settings(resampling, metric), answers, weights).items():
            blocks[part].append(scores)
    return {part: np.concatenate(scores) for part, scores in blocks.items()}


def resample(resampling: Resampling, key: Key) -> Resampled:
    entries, observed, place = _read(resampling), resampling.observed(key), (STORED, key.metric)
    if place not in resampling.memo:
        resampling.memo[place] = [_draws(resampling, key.metric, *entry) for entry in entries]
    draws = np.stack([by_part[key.part] for by_part in resampling.memo[place]], axis=1)
    # A resample of one class has no AUROC, and then keeps the observed score.
    return Resampled(key, observed, np.where(np.isnan(draws), observed, draws), len(entries[0][1]))
