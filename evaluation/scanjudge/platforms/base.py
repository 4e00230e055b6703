"""What any platform must say: where its files lie, how a submission is found there, and what is uploaded to it."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from scanjudge.contract.rules import Rules
from scanjudge.core.limits import Limits
from scanjudge.io.folders import children, list_files
from scanjudge.submission.discover import Submission, discover
from scanjudge.submission.validation import wanted_by

UPLOADED_GROUND_TRUTH = Path("/opt/ml/input/data/ground_truth")
BAKED_GROUND_TRUTH = Path("/opt/app/ground-truth")
GIB = 1 << 30
WriteUpload = Callable[[Path, BinaryIO], None]  # from the ground-truth folder, to a stream that cannot seek


@dataclass(frozen=True)
class SizeLimit:
    """A limit on the compressed image. One that is not `binding` holds for some organisers only."""

    size_bytes: int
    description: str
    binding: bool = False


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
    hidden_cases: bool = False  # participants upload an algorithm, and never see the cases
    key_path: str = "{}"  # how a leaderboard column names a key
    output_mode: int = 0o777  # of the output folder, which root owns
    public_image: bool = False  # anyone may read the image
    uploads: Mapping[str, WriteUpload] = field(default_factory=dict)  # the files that go beside the image, by name
    image_limits: tuple[SizeLimit, ...] = ()

    def locate(self, given_input: Path | None, given_ground_truth: Path | None) -> tuple[Path, Path, Path | None]:
        """The submission, the ground truth, and the baked-in settings that apply to a mounted ground truth."""
        root = submission = given_input or self.input
        if self.predictions and root.name == self.predictions:
            root = root.parent
        elif self.predictions:
            # With both folders named by hand, the input may be the submission itself.
            is_submission = given_input and given_ground_truth and not (root / self.predictions).exists()
            submission = root if is_submission else root / self.predictions
        if given_ground_truth:
            return submission, given_ground_truth, None
        mounted = self.mounted_ground_truth(root)
        if _has_content(mounted):
            return submission, mounted, BAKED_GROUND_TRUTH if _has_content(BAKED_GROUND_TRUTH) else None
        return submission, BAKED_GROUND_TRUTH, None

    def mounted_ground_truth(self, input_folder: Path) -> Path:
        return input_folder / self.references if self.references else UPLOADED_GROUND_TRUTH

    def discover(
        self, location: Path, rules: Sequence[Rules], limits: Limits, exclude: Collection[Path], follow_links: bool
    ) -> Submission:
        """The files of the submission at `location`. Folders in `exclude` are not entered."""
        return discover(location, wanted_by(rules), limits, exclude=exclude, follow_links=follow_links)

    def deliver(self, submission: Path, rules: Sequence[Rules]) -> None:
        """Put a submission where the platform would. With several tasks, each has a folder in it."""
        shutil.copytree(submission, self.input / self.predictions, dirs_exist_ok=True)

    def key_fault(self, key: str) -> str:
        """Why this platform's leaderboard cannot show a score of this name, or nothing."""
        return "a column's path is split at each dot" if "." in key else ""


def _has_content(folder: Path) -> bool:
    try:
        return bool(children(folder))
    except OSError as error:  # an unreadable folder is not an empty one; reading it will say so
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def write_tar(folder: Path, stream: BinaryIO) -> None:
    with tarfile.open(fileobj=stream, mode="w|gz") as archive:
        for name in list_files(folder):
            archive.add(folder / name, name)


def write_zip(folder: Path, stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in list_files(folder):
            archive.write(folder / name, name)
