"""Where a dataset's corrupted images came from. Scores are comparable only on the same images."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, Self
from zipfile import BadZipFile, ZipFile

from scanjudge.core.console import announce
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.core.schema import Settings
from scanjudge.core.types import Record
from scanjudge.io.records import fingerprint
from scanjudge.kinds.medmnist_c.published import ImageFile

IMAGES = "images"  # the setting, and the entry in details.json


class Origin(Settings):
    """`generated` during the run, `written` by `scanjudge corrupt`, or other `files`, whose seed is unknown."""

    source: Literal["generated", "written", "files"]
    seed: int | None = None
    digest: str  # equal for the same images, generated or written
    clean: str | None = None  # the clean images' key

    def __str__(self) -> str:
        made = "files from elsewhere" if self.source == "files" else f"scanjudge's with the seed {self.seed}"
        return f"{made}, {self.digest[:8]}"


class Recipe(Settings):
    """All that decides the pixels that we make."""

    generator: int
    seed: int
    clean: str  # the clean images' key

    def origin(self, source: Literal["generated", "written"]) -> Origin:
        return Origin(source=source, seed=self.seed, digest=fingerprint(self.model_dump()), clean=self.clean)


class Mark(Settings):
    """The zip comment of a file that `scanjudge corrupt` wrote."""

    format: Literal[1] = 1
    recipe: Recipe
    corruption: str
    checksum: int  # of test_images.npy

    @classmethod
    def of(cls, images: ImageFile) -> Self | None:
        """None also for a file whose images have been replaced."""
        with suppress(OSError, BadZipFile, ValueError), ZipFile(images.source.path) as archive:
            mark = cls.model_validate_json(archive.comment)
            if mark.checksum == images.checksum:
                return mark
        return None


def origin_of_files(clean: ImageFile, corrupted: Mapping[str, ImageFile]) -> Origin:
    """Refuses files that cannot be one set. Where all are the same, they are stand-ins for trying a model out."""
    are_stand_ins = len({images.key for images in corrupted.values()}) == 1
    if are_stand_ins:
        cause = "every corruption's file holds the same images, so the scores say nothing about robustness"
        announce([Finding(clean.source.name, cause)], hide_cases=False)
    marks = {corruption: mark for corruption, images in corrupted.items() if (mark := Mark.of(images))}
    recipes = Counter(mark.recipe for mark in marks.values())
    for corruption, images in corrupted.items():
        twins = [name for name, other in corrupted.items() if name != corruption and other.key == images.key]
        with blame_ground_truth(images.source.name):
            if corruption in marks:
                _require_fitting(marks[corruption], corruption, clean, recipes.most_common(1)[0][0])
            elif twins and not are_stand_ins:
                fix = "Get each corruption's own file, or remove the folder to have the images made during the run."
                raise BadFileError("file holds the same images as another corruption's", excerpt(twins), fix)
    if len(marks) == len(corrupted):
        return next(iter(recipes)).origin("written")
    digest = fingerprint(clean.key, [images.key for images in corrupted.values()])
    return Origin(source="files", digest=digest, clean=clean.key)


def _require_fitting(mark: Mark, corruption: str, clean: ImageFile, usual: Recipe) -> None:
    fix = "Delete the file, and run `scanjudge corrupt` again."
    if mark.recipe.clean != clean.key:
        fix = "Delete the dataset's folder, or write it again with `scanjudge corrupt`."
        raise BadFileError("file was made from other clean images", f"not {clean.source.name}", fix)
    if mark.corruption != corruption:
        raise BadFileError("file holds another corruption than its name says", mark.corruption, fix)
    if mark.recipe.seed != usual.seed:
        detail = f"{mark.recipe.seed}, not {usual.seed}"
        raise BadFileError("file was made with another seed than the others", detail, fix)
    if mark.recipe != usual:
        raise BadFileError("file was made by another version of scanjudge than the others", fix=fix)


def require_same_images(extras_by_entry: Mapping[str, Record]) -> list[str]:
    """Refuses a ranking of entries that saw other images. Returns a notice if only some say which they saw.

    Predictions that `predict` did not save say nothing. They are taken to be of the official seed, 0.
    """
    stated = {entry: extras.get(IMAGES, {}) for entry, extras in extras_by_entry.items()}
    silent: set[str] = set()
    for dataset in sorted({dataset for origins in stated.values() for dataset in origins}):
        known = {entry: Origin(**origins[dataset]) for entry, origins in stated.items() if dataset in origins}
        unknown = [entry for entry in stated if entry not in known]
        first, origin = next(iter(known.items()))
        others = [(entry, str(other)) for entry, other in known.items() if other.digest != origin.digest]
        if origin.seed:
            others += [(entry, "not recorded") for entry in unknown]
        if others:
            second, description = others[0]
            raise ChallengeError(
                f"Entries {first} and {second} cannot be compared: their corrupted images of {dataset} differ "
                f"({first}: {origin}; {second}: {description}). Predict both from one data root, with one "
                "--corruption-seed."
            )
        silent.update(unknown)
    notice = f"{excerpt(sorted(silent))}: the result does not record its corrupted images, so they may not be the same."
    return [notice] if silent else []
