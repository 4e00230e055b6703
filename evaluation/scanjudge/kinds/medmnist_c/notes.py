"""What `predict` notes beside a run's scores: the images and the model that gave them. Only like runs are averaged."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import Literal, Self, TypeVar

from scanjudge.core.errors import BadFileError, Finding, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS
from scanjudge.core.schema import Settings
from scanjudge.io.source import Source, list_zip
from scanjudge.kinds.medmnist_c.datasets import dataset_of
from scanjudge.kinds.medmnist_c.origin import Origin
from scanjudge.results.model_note import MODEL_NOTE, ModelNote

IMAGES_NOTE = ".scanjudge-images.json"
_MOST_BYTES = 1 << 24
Note = TypeVar("Note", bound=Settings)
Difference = Literal["images", "model"]
PREDICTED: dict[Difference, str] = {"images": "on other images", "model": "by another model"}
AGAIN: dict[Difference, str] = {
    "images": "Run them again on these images.",
    "model": f"Run them again with this model or, if they are its training runs, delete their {MODEL_NOTE}.",
}


@dataclass(frozen=True)
class Notes:
    """Scores that `predict` did not save have neither."""

    images: Origin | None
    model: ModelNote | None

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        paths = [folder / IMAGES_NOTE, folder / MODEL_NOTE]
        return cls._among(Source.of(path) for path in paths if path.is_file() and not path.is_symlink())

    @classmethod
    def beside(cls, file: Source) -> Self:
        if file.member is None:
            return cls.in_folder(file.path.parent)
        members = list_zip(file.path, DEFAULT_LIMITS).files
        folders = {PurePosixPath(each.name).parent for each in members if each.member == file.member}
        return cls._among(each for each in members if PurePosixPath(each.name).parent in folders)

    @classmethod
    def _among(cls, files: Iterable[Source]) -> Self:
        by_name = {PurePosixPath(file.name).name: file for file in files}
        return cls(_read(by_name.get(IMAGES_NOTE), Origin), _read(by_name.get(MODEL_NOTE), ModelNote))


def _read(file: Source | None, form: type[Note]) -> Note | None:
    with suppress(BadFileError, ValueError):
        return form.model_validate_json(file.read_bytes(_MOST_BYTES)) if file else None
    return None


def notes_of(runs: Mapping[str, Sequence[Source]]) -> dict[str, Notes]:
    """`predict` saves a file for each condition, so its notes say nothing of an .npz that holds them all."""
    return {run: Notes.beside(files[-1]) if len(files) > 1 else Notes(None, None) for run, files in runs.items()}


def difference(first: Notes, second: Notes) -> Difference | None:
    """Between two seeds of one dataset. Images that are not noted are taken to be of the official seed, 0."""
    origins = [notes.images for notes in (first, second) if notes.images]
    if len({origin.digest for origin in origins}) > 1 or (len(origins) == 1 and origins[0].seed):
        return "images"
    if first.model and second.model and not first.model.has_code_of(second.model):
        return "model"
    return None


def mixtures(runs: Mapping[str, Notes]) -> list[Finding]:
    """Why these runs have no mean. Each dataset has its own images, and may have its own model."""
    problems: dict[str, Finding] = {}
    for first, second in combinations(runs, 2):
        dataset = dataset_of(first)
        if dataset == dataset_of(second) and (found := difference(runs[first], runs[second])):
            cause = f"a seed was predicted {PREDICTED[found]} than the rest, so they cannot be averaged"
            problems.setdefault(dataset, Finding(dataset, cause, f"{first} and {second} differ", AGAIN[found]))
    outdated = [run for run, notes in runs.items() if notes.model and notes.model.outdated]
    if not problems and 0 < len(outdated) < len(runs):
        cause = "runs were predicted by another model than the rest, so they cannot be averaged"
        return [Finding.general(cause, excerpt(outdated), AGAIN["model"])]
    return list(problems.values())


def noted_images(runs: Mapping[str, Notes]) -> dict[str, Origin]:
    """Of the datasets whose every seed has a note."""
    silent = {dataset_of(run) for run, notes in runs.items() if notes.images is None}
    noted = {dataset_of(run): notes.images for run, notes in runs.items() if notes.images}
    return {dataset: origin for dataset, origin in noted.items() if dataset not in silent}
