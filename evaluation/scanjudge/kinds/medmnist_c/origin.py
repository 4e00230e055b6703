"""Where a dataset's corrupted images came from. Scores are comparable only on the same images."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, Self
from zipfile import BadZipFile, ZipFile

from scanjudge.core.errors import BadFileError, ChallengeError, blame_ground_truth, excerpt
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

    def __str__(self) -> str:
        made = "files from elsewhere" if self.source == "files" else f"scanjudge's with the seed {self.seed}"
        return f"{made}, {self.digest[:8]}"


class Recipe(Settings):
    """All that decides the pixels that we make."""

    generator: int
    seed: int
    clean: str  # the clean images' key

    def origin(self, source: Literal["generated", "written"]) -> Origin:
        return Origin(source=source, seed=self.seed, digest=fingerprint(self.model_dump()))


class Mark(Settings):
    """The zip comment of a file that `scanjudge corrupt` wrote."""

    format: Literal[1] = 1
    recipe: Recipe
    corruption: str
    checksum: int  # of test_images.npy

    @classmethod
    def of(cls, images: ImageFile, corruption: str) -> Self | None:
        """None also for a file that has been changed or renamed."""
        with suppress(OSError, BadZipFile, ValueError), ZipFile(images.source.path) as archive:
            mark = cls.model_validate_json(archive.comment)
            if (mark.corruption, mark.checksum) == (corruption, images.checksum):
                return mark
        return None


def origin_of_files(clean: ImageFile, corrupted: Mapping[str, ImageFile]) -> Origin:
    recipes = set()
    for corruption, images in corrupted.items():
        mark = Mark.of(images, corruption)
        recipes.add(mark.recipe if mark else None)
        if mark and mark.recipe.clean != clean.key:
            with blame_ground_truth(images.source.name):
                fix = "Delete the dataset's folder, or write it again with `scanjudge corrupt`."
                raise BadFileError("file was made from other clean images", f"not {clean.source.name}", fix)
    if len(recipes) == 1 and (recipe := recipes.pop()):
        return recipe.origin("written")
    return Origin(source="files", digest=fingerprint(clean.key, [images.key for images in corrupted.values()]))


def require_same_images(extras_by_entry: Mapping[str, Record]) -> list[str]:
    """Refuses a ranking of entries that saw other images. Returns a notice if only some say which they saw.

    Predictions that were scored with `evaluate` say nothing. They are taken to be of the official seed, 0.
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
