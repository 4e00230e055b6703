"""A file for each case."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath

from scanjudge.contract.places.matching import Matcher, match
from scanjudge.contract.reader import Files
from scanjudge.contract.rules import Assignment, Claim, Place, Rules
from scanjudge.core.errors import count
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.names import IMAGE_SUFFIXES, is_image, split_name, split_unread
from scanjudge.io.source import Source


class PerCase(Place):
    """`template` is a file's path in the ground truth, such as `roi/{case}` or `{case}.json`.

    Without an ending it stands for an image in any format. In a submission, only the ending counts.
    """

    template: str = "{case}"

    def __init__(self, template: str = "{case}", **further: object) -> None:
        super().__init__(**{"template": template, **further})

    @property
    def suffix(self) -> str:
        """Empty for images."""
        suffix = "".join(PurePosixPath(self.template).suffixes).lower()
        return "" if is_image(self.template) else suffix

    @property
    def holds_images(self) -> bool:
        return not self.suffix

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        if cases is not None:
            found = folder.files_at(self.template, self.suffix, cases)
        elif self.suffix:
            found = folder.reference_files(self.template, self.suffix)
        else:
            found = folder.references
        return {case: (file,) for case, file in found.items()}

    def _stem(self, name: str) -> str:
        if self.suffix:
            leaf = name.rpartition("/")[2]
            return leaf[: -len(self.suffix)] if leaf.lower().endswith(self.suffix) else ""
        stem, suffix = split_name(name)
        if suffix not in (*IMAGE_SUFFIXES, ".npy", ".npz"):
            stem, suffix = split_unread(name)
        return stem if suffix else ""

    def claims(self, name: str, rules: Rules) -> Claim:
        claim = match(name, self._stem(name), rules).claim
        return claim if self.suffix or is_image(name) else min(claim, Claim.LOOSE)

    def could_take(self, name: str, rules: Rules) -> bool:
        return bool(match(name, self._stem(name), rules).case)

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        return Matcher(files, self._stem, rules, limits).assign()

    def instruction(self, rules: Rules) -> str:
        endings = "`.png` or `.tif`" if rules.has_pictures else "`.mha`, `.nii.gz`, `.nii` or `.nrrd`"
        name = f"`<case>{self.suffix}`" if self.suffix else f"`<case>` plus {endings}"
        return f"One file for each of the {count(len(rules.cases), 'case')}, named {name}."

    def example_name(self, rules: Rules) -> str | None:
        suffix = self.suffix or (".png" if rules.has_pictures else ".nii.gz")
        return next((case + suffix for case in rules.cases), None)
