"""Gathers what each page shows and renders it. The templates escape every value."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from scanjudge.core.types import Record
from scanjudge.core.version import __version__
from scanjudge.features.volumes import HISTOGRAM_EDGES_HU
from scanjudge.io.atomic import write_text
from scanjudge.ranking.resampling import FRECHET_RESAMPLES, RESAMPLES, Resampler, is_frechet
from scanjudge.report import charts
from scanjudge.results.entries import Entry, NotStoredError
from scanjudge.results.folder import DETAILS, REPORT
from scanjudge.tasks.segmentation.spec import FAILED, KEY_NAMES, case_values

KINDS = {"segmentation": "Segmentation", "ct_generation": "CT generation", "medmnist_c": "MedMNIST-C"}


def _render(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value: f"{round(value, 4) + 0.0:.4f}"
    environment.filters["brief"] = lambda value: (
        f"{value + 0.0:.{0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 3}f}"
    )
    write_text(path, environment.get_template(template).render(values | {"charts": charts, "version": __version__}))


def write_ranking_page(path: Path, ranking: Mapping[str, Any]) -> None:
    _render(path, "ranking.html", ranking=ranking)


def write_report(folder: Path, pictures: Mapping[str, Record]) -> None:
    """From the results in `folder`, and what the tasks drew from the images."""
    entry, tasks = Entry.read(folder), []
    for name, task in entry.tasks.items():
        section = {"id": name, "title": KINDS[task["kind"]], "details": task, "pictures": pictures.get(name)}
        section["scores"] = _scores(entry, name)
        if task["entered"]:
            section |= {"segmentation": _segmentation, "ct_generation": _generation, "medmnist_c": _robustness}[
                task["kind"]
            ](entry, name)
        tasks.append(section)
    notices = json.loads((folder / DETAILS).read_bytes())["notices"]
    _render(folder / REPORT, "report.html", tasks=tasks, notices=notices, resamples=(RESAMPLES, FRECHET_RESAMPLES))


def _scores(entry: Entry, task: str) -> list[dict[str, Any]]:
    resamplers = {False: Resampler([entry], RESAMPLES), True: Resampler([entry], FRECHET_RESAMPLES)}
    rows = []
    for key in entry.keys_of(task):
        try:
            resampled = resamplers[is_frechet(key)].resample(task, key)
            bounds, why = (resampled.interval(0), "") if resampled.cases > 1 else (None, "one case only")
        except NotStoredError:
            bounds, why = None, "features not kept"
        rows.append({"key": key, "value": entry.tasks[task]["scores"][key.name], "interval": bounds, "why": why})
    return rows


def _segmentation(entry: Entry, task: str) -> dict[str, Any]:
    per_case, keys = entry.tasks[task]["per_case"], [key for key in entry.keys_of(task) if key.metric != FAILED]
    columns = {key.name: dict(zip(per_case, case_values(per_case, key), strict=True)) for key in keys}
    by_metric: dict[str, dict[str, dict[str, float]]] = {}
    for key in keys:
        if key.part is not None:
            known = {case: value for case, value in columns[key.name].items() if value is not None}
            by_metric.setdefault(KEY_NAMES[key.metric], {})[key.part] = known
    return {"columns": columns, "distributions": by_metric, "metric_names": KEY_NAMES}


def _generation(entry: Entry, task: str) -> dict[str, Any]:
    per_case = entry.tasks[task]["per_case"]
    keys = [key for key in entry.keys_of(task) if not is_frechet(key)]
    return {
        "columns": {key.name: {case: values[key.metric] for case, values in per_case.items()} for key in keys},
        "histogram_hu": ((HISTOGRAM_EDGES_HU[1:] + HISTOGRAM_EDGES_HU[:-1]) / 2).tolist(),
    }


def _robustness(entry: Entry, task: str) -> dict[str, Any]:
    datasets, curves = entry.tasks[task]["datasets"], {}
    for name, dataset in datasets.items():
        errors = [dataset["clean_error"], *dataset["by_severity"]["error"]]
        corrupted = float(np.mean([values["alexnet_error"] for values in dataset["by_corruption"].values()]))
        curves[name] = {
            "alexnet": [corrupted] * len(errors),
            "alexnet clean": [dataset["alexnet_clean_error"]] * len(errors),
            "prediction": errors,
        }
    return {
        "corruptions": sorted({c for dataset in datasets.values() for c in dataset["by_corruption"]}),
        "curves": curves,
    }
