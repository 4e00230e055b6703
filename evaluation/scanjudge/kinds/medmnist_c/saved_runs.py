"""The runs that `predict` has saved in one output, each a dataset under a training seed, and which of them add up."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from scanjudge.contract.offers import Request
from scanjudge.core.console import log
from scanjudge.core.errors import BadFileError, UsageError, excerpt
from scanjudge.io.folders import write_json
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.kinds.medmnist_c.notes import AGAIN, IMAGES_NOTE, PREDICTED, Difference, Notes, difference
from scanjudge.kinds.medmnist_c.origin import Origin
from scanjudge.kinds.medmnist_c.published import ImageFile, clean_name
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.results.folder import writing_to


def run_folder(dataset: str, seed: int | None) -> str:
    return dataset if seed is None else f"seed{seed}/{dataset}"


def _saved_seeds(predictions: Path) -> list[int]:
    folders = {path.parent.parent.name for path in predictions.glob("seed*/*/*.npy")}
    return sorted(int(name.removeprefix("seed")) for name in folders if re.fullmatch(r"seed[0-9]+", name))


def check_seed(request: Request, spec: MedMnistSpec) -> None:
    if request.seed is not None and not re.fullmatch(r"[0-9]{1,18}", str(request.seed)):
        raise UsageError(f"seed must be a whole number from 0, of at most 18 digits; got {request.seed!r}.")
    if spec.seeds and request.seed not in spec.seeds:
        raise UsageError(f"This benchmark takes the seeds {excerpt(spec.seeds, 50)}; name one with --seed.")
    mixed = _saved_seeds(request.predictions) if request.seed is None else any(request.predictions.glob("*/*.npy"))
    if mixed:
        raise UsageError(
            f"Runs with and without a seed would be averaged in {request.predictions}. "
            "Give every run a --seed, or use another output."
        )


def note_origin(folder: Path, origin: Origin) -> None:
    with writing_to(folder):
        write_json(folder / IMAGES_NOTE, origin.model_dump())


def _clean_key(root: Path, dataset: str) -> str | None:
    """None if the data root no longer has the dataset's images. Scoring needs only its labels."""
    try:
        return ImageFile.read_header(Source.of(root / clean_name(dataset))).key
    except BadFileError:
        return None


def _difference_among(seeds: Sequence[Notes], clean_key: str | None) -> Difference | None:
    """A run that `predict` saved without a note of its images can only have read files."""
    origins = [notes.images for notes in seeds if notes.images]
    if clean_key and any(origin.clean not in (None, clean_key) for origin in origins):
        return "images"
    if len(origins) < len(seeds) and any(origin.source != "files" for origin in origins):
        return "images"
    if any(notes.model and notes.model.outdated for notes in seeds):
        return "model"
    return _first(difference(*pair) for pair in combinations(seeds, 2))


def _first(differences: Iterable[Difference | None]) -> Difference | None:
    return next(filter(None, differences), None)


def scoring_settings(
    root: Path, predictions: Path, current: Sequence[str], current_seed: int | None, spec: MedMnistSpec
) -> dict[str, Any]:
    """The seeds under which this run's datasets are all saved, and every dataset that is saved under those seeds.

    `current` has this run's datasets. Predictions of other images, or of another model, do not count.
    """

    def is_saved(dataset: str, seed: int | None) -> bool:
        folder = predictions / run_folder(dataset, seed)
        return all((folder / f"{condition}.npy").is_file() for condition in DATASETS[dataset].conditions)

    def differs(dataset: str, seeds: Iterable[int | None]) -> Difference | None:
        saved = [seed for seed in seeds if is_saved(dataset, seed)]
        notes = [Notes.in_folder(predictions / run_folder(dataset, seed)) for seed in saved]
        return _difference_among(notes, _clean_key(root, dataset))

    left_out: dict[Difference, list[int | str]] = {}
    seeds = list(spec.seeds or ())
    for seed in [] if spec.seeds else _saved_seeds(predictions):
        if not all(is_saved(name, seed) for name in current):
            continue
        if found := _first(differs(name, [current_seed, *seeds, seed]) for name in current):
            left_out.setdefault(found, []).append(seed)
        else:
            seeds.append(seed)
    runs: Sequence[int | None] = seeds or [None]
    others = [name for name in DATASETS if (root / clean_name(name)).is_file()]
    finished = {*current, *(name for name in others if all(is_saved(name, seed) for seed in runs))}
    names = []
    for name in spec.datasets or sorted(finished):
        found = differs(name, runs)
        if found is None:
            names.append(name)
        elif spec.datasets or name in current:
            raise UsageError(
                f"Runs of {name} in {predictions} were predicted {PREDICTED[found]}, so they cannot be averaged "
                f"with this one. {AGAIN[found]}"
            )
        else:
            left_out.setdefault(found, []).append(name)
    log.info("Scoring %s%s", excerpt(names, 12), f" under the seeds {excerpt(seeds)}" if seeds else "")
    return {
        "datasets": names,
        "seeds": seeds or None,
        "check_corruptions": False,  # the model has seen the corrupted images, in their order
        "left_out": left_out,
    }
