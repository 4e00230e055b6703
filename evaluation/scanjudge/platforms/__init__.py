"""Where each platform puts things. The organiser chooses one; nothing under /input ever does."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.io.folders import children

UPLOADED_GROUND_TRUTH = Path("/opt/ml/input/data/ground_truth")
BAKED_GROUND_TRUTH = Path("/opt/app/ground-truth")


@dataclass(frozen=True)
class Platform:
    """`predictions` and `references` are folders below `input`, where the platform provides them."""

    name: str
    input: Path = Path("/input")
    output: Path = Path("/output")
    predictions: str = ""
    references: str = ""
    score_file: str = "metrics.json"
    nested: bool = False  # the scores go under a "metrics" key
    public_output: bool = False  # participants may read the output folder
    algorithm_jobs: bool = False  # predictions.json lists the files, and participants never saw the cases
    key_path: str = "{}"  # how a leaderboard column names a key

    def locate(self, given_input: Path | None, given_ground_truth: Path | None) -> tuple[Path, Path, Path | None]:
        """The submission, the ground truth, and the baked-in settings that apply to a mounted ground truth."""
        root = submission = given_input or self.input
        if self.predictions and root.name == self.predictions:
            root = root.parent
        elif self.predictions and not (given_input and given_ground_truth and not (root / self.predictions).exists()):
            submission = root / self.predictions
        if given_ground_truth:
            return submission, given_ground_truth, None
        mounted = root / self.references if self.references else UPLOADED_GROUND_TRUTH
        if _has_content(mounted):
            return submission, mounted, BAKED_GROUND_TRUTH if _has_content(BAKED_GROUND_TRUTH) else None
        return submission, BAKED_GROUND_TRUTH, None


def _has_content(folder: Path) -> bool:
    try:
        return bool(children(folder))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # an unreadable folder is not an empty one; reading it will say so


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("files"),
        Platform("grand-challenge-algorithm", algorithm_jobs=True),
        Platform(
            "forithmus",
            predictions="predictions",
            references="ground_truth",
            nested=True,
            public_output=True,
            key_path="$.metrics.{}",
        ),
        Platform("codabench", Path("/app/input"), Path("/app/output"), "res", "ref", "scores.json", public_output=True),
    )
}


def get_platform(name: str) -> Platform:
    if name not in PLATFORMS:
        raise UsageError(f"Unknown platform {name!r}; choose from {excerpt(PLATFORMS)}.")
    return PLATFORMS[name]
