"""One file for all cases, such as a table."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from scanjudge.contract.reader import Files
from scanjudge.contract.rules import ALL_CASES, Assignment, Claim, Place, Rules
from scanjudge.core.errors import BadFileError, blame_ground_truth, count
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.folders import children
from scanjudge.io.source import Source


class OneFile(Place):
    """It has one of `names` and one of `suffixes`. A submission's may also be named after the task.

    Only their content tells a second prediction from a table of notes, so the reader gets every submitted file that has
    such an ending, the best named first.
    """

    names: tuple[str, ...]
    suffixes: tuple[str, ...]

    def fits(self, name: str) -> bool:
        path = PurePosixPath(name.casefold())
        return path.stem in self.names and path.suffix in self.suffixes

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        paths = [path for path in children(folder.data) if self.fits(path.name)]
        if len(paths) > 1:
            with blame_ground_truth(paths[0].name):
                raise BadFileError(f"there is a second file of {self.names[0]}", paths[1].name, "Keep one.")
        return {ALL_CASES: (Source.of(paths[0]),)} if paths else {}

    def claims(self, name: str, rules: Rules) -> Claim:
        path = PurePosixPath(name.casefold())
        if path.suffix not in self.suffixes:
            return Claim.NONE
        if path.stem == rules.id.casefold():
            return Claim.EXACT
        return Claim.IGNORING_CASE if self.fits(name) else Claim.LOOSE

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        by_claim = sorted(files, key=lambda file: (-self.claims(file.name, rules), file.name))
        return Assignment({ALL_CASES: tuple(by_claim)})

    def instruction(self, rules: Rules) -> str:
        return f"One file of all {count(len(rules.cases), 'case')}, named `{self.names[0]}{self.suffixes[0]}`."
