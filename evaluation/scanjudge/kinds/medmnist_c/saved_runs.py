"""The runs that `predict` has saved in one output, each a dataset under a training seed, and which of them add up."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from scanjudge.contract.offers import Request
from scanjudge.core.console import announce, log
from scanjudge.core.errors import Finding, UsageError, excerpt
from scanjudge.io.folders import write_json
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.kinds.medmnist_c.origin import IMAGES, Origin
from scanjudge.kinds.medmnist_c.published import clean_name
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.results.folder import writing_to

_ORIGIN = ".scanjudge-images.json"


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
        write_json(folder / _ORIGIN, origin.model_dump())


def _origin(folder: Path) -> Origin | None:
    """None for a run that has no note, which can only have read files."""
    with suppress(OSError, ValueError):
        return Origin.model_validate_json((folder / _ORIGIN).read_bytes())
    return None


def _are_same_images(origins: list[Origin | None]) -> bool:
    known = [origin for origin in origins if origin]
    if len(known) < len(origins) and any(origin.source != "files" for origin in known):
        return False
    return len({origin.digest for origin in known}) <= 1


def scoring_settings(
    root: Path, predictions: Path, current: Mapping[str, Origin], spec: MedMnistSpec
) -> dict[str, Any]:
    """The seeds under which this run's datasets are all saved, and every dataset that is saved under those seeds.

    `current` has this run's datasets. Predictions of other images do not count.
    """

    def is_saved(dataset: str, seed: int | None) -> bool:
        folder = predictions / run_folder(dataset, seed)
        return all((folder / f"{condition}.npy").is_file() for condition in DATASETS[dataset].conditions)

    def origin(dataset: str, seed: int | None) -> Origin | None:
        return _origin(predictions / run_folder(dataset, seed))

    complete = [seed for seed in _saved_seeds(predictions) if all(is_saved(name, seed) for name in current)]
    alike = [
        seed for seed in complete if all(_are_same_images([current[name], origin(name, seed)]) for name in current)
    ]
    seeds = spec.seeds or alike
    runs: Sequence[int | None] = seeds or [None]
    others = [name for name in DATASETS if (root / clean_name(name)).is_file()]
    finished = {*current, *(name for name in others if all(is_saved(name, seed) for seed in runs))}
    origins = {name: [origin(name, seed) for seed in runs] for name in spec.datasets or sorted(finished)}
    mixed = [name for name in origins if name in finished and not _are_same_images(origins[name])]
    if mixed and (spec.datasets or not current.keys().isdisjoint(mixed)):
        raise UsageError(
            f"The seeds of {excerpt(mixed)} in {predictions} were predicted on different images, so they cannot be "
            "averaged. Run the other seeds again on these images."
        )
    if left_out := [*(f"seed {seed}" for seed in complete if seed not in alike), *mixed]:
        cause = "runs that were predicted on other images were left out"
        announce([Finding.general(cause, excerpt(left_out, 12), "Run them again on these images.")], False)
    names = [name for name in origins if name not in mixed]
    log.info("Scoring %s%s", excerpt(names, 12), f" under the seeds {excerpt(seeds)}" if seeds else "")
    stated = {name: current.get(name, origins[name][0]) for name in names if all(origins[name])}
    return {
        "datasets": names,
        "seeds": seeds or None,
        "check_corruptions": False,  # the model has seen the corrupted images, in their order
        IMAGES: {name: origin.model_dump() for name, origin in stated.items() if origin},
    }
