"""Where a task's scans are, the files that `prepare` writes to stand for them, and what if one no longer fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Files
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, blame_ground_truth
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import TRAINING, DataRoot, find_case_list
from scanjudge.io.names import UNREAD_PICTURE_SUFFIXES, is_picture, split_unread
from scanjudge.io.records import read_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.inputs import named
from scanjudge.kinds.ct_generation.spec import COMPARISON

Content = TypeVar("Content")
PREPARED = "prepared.features"
STALE = "stored for other files, weights or settings"
_AGAIN = "Run `scanjudge prepare` again where the scans are."


@dataclass(frozen=True)
class Store:
    """It stands for `scans`, which may have been removed since."""

    folder: TaskFolder
    name: str
    title: str
    scans: Mapping[str, Source]

    @property
    def target(self) -> Path:
        return self.folder.data / self.name

    @property
    def path(self) -> Path:
        """Beside the references or, where those were mounted without it, beside the task files."""
        return self.target if self.target.exists() else self.folder.home / self.name

    @property
    def is_present(self) -> bool:
        return bool(self.scans) or self.path.exists()

    def require_scans(self, sha256: Mapping[str, str]) -> None:
        """Raises `BadFileError` if scans are present that differ from those with these hashes."""
        found = {}
        for name, file in self.scans.items():
            with blame_ground_truth(file.name):
                found[name] = file.sha256()
        if found and found != sha256:
            raise BadFileError(STALE)

    def read(self, reader: Callable[[Path], Content]) -> tuple[Content | None, list[Finding]]:
        """The content if it is usable, else any notice of why the scans must be measured. Raises if there are none."""
        if self.scans and not self.path.exists():
            return None, []
        try:
            return reader(self.path), []
        except BadFileError as error:
            if not self.scans:
                raise self._unusable(error.cause) from None
            return None, [Finding.general(f"{self.title} were not used: {error.cause}", fix=_AGAIN)]

    def cases(self) -> list[str]:
        """In the order of `<case>.nii.gz`, from which the official FID takes its first hundred."""
        cases, listed = list(self.scans), self.folder.listed_cases
        if not cases and self.path.exists():
            cases = self.read(lambda path: read_record(path, arrays=False)["cases"])[0] or []
            if listed is not None and set(listed) != set(cases):
                raise self._unusable("the manifest lists other cases")
        return sorted(cases, key=lambda case: f"{case}.nii.gz")

    def _unusable(self, cause: str) -> ChallengeError:
        return ChallengeError(
            f"Task {self.folder.id} has no scans, and its {self.title} cannot be used: {cause}. {_AGAIN}"
        )


def require_readable(root: DataRoot) -> None:
    """Where every volume counts, none may be passed over."""
    for name in root.unread(None):
        if (suffix := split_unread(name)[1]) not in UNREAD_PICTURE_SUFFIXES:
            cause = f"a reference is in a format that cannot be read, {suffix}"
            raise GroundTruthError(Finding(name, cause, fix="Convert it to .nii.gz or .mha, or remove it."))


def _unpaired_scans(root: DataRoot, task: str) -> dict[str, Source]:
    """Unlike cases, they may share a name. The folder of `compare` is no task's, so `images/` counts there too."""
    require_readable(root)
    outside_training = [name for name in root.images if not name.lower().startswith(f"{TRAINING}/")]
    names = outside_training if task == COMPARISON and outside_training else root.candidates
    return named([root.source(name) for name in names if not is_picture(name)])


class Scans(PerCase):
    """The references' place. It is empty where only their prepared features were shipped."""

    paired: bool
    beside_training: bool

    def store(self, folder: TaskFolder) -> Store:
        root = replace(folder.root, set_aside=(TRAINING,)) if self.beside_training else folder.root
        if not root.candidates:
            scans = {}
        elif self.paired or folder.layout or find_case_list(folder.home, folder.data):
            scans = folder.references
        else:
            scans = _unpaired_scans(root, folder.id)
        return Store(folder, PREPARED, "prepared features", scans)

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        return {case: (file,) for case, file in self.store(folder).scans.items()}
