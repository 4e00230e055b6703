"""Where a data set keeps each case's images and labels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from scanjudge.core.errors import Finding, GroundTruthError, UsageError, excerpt
from scanjudge.io.folders import list_files
from scanjudge.io.names import is_image, split_name


@dataclass(frozen=True)
class Layout:
    """Paths below the data root, in which `{case}` stands for the case id and `?` for any one character.

    The file ending may be left out. A channel template with `{channel}` stands for every numbered file.
    """

    channels: tuple[str, ...]
    label: str


LAYOUTS = {
    "brats": Layout(tuple(f"{{case}}/{{case}}-{kind}" for kind in ("t1n", "t1c", "t2w", "t2f")), "{case}/{case}-seg"),
    "nnunet": Layout(("imagesT?/{case}_{channel}",), "labelsT?/{case}"),
    "decathlon": Layout(("imagesT?/{case}",), "labelsT?/{case}"),
}
Templates = str | Layout | Mapping[str, Any] | None


def as_layout(templates: Templates) -> Layout | None:
    if templates is None or isinstance(templates, Layout):
        return templates
    if isinstance(templates, str):
        name = re.sub(r"[-_ ]", "", templates.lower())
        if name not in LAYOUTS:
            raise UsageError(f"Unknown layout {templates!r}; choose from {excerpt(LAYOUTS)}.")
        return LAYOUTS[name]
    if set(templates) not in ({"channels", "label"}, {"images", "label"}):
        raise UsageError('templates should be a layout name or {"channels": [...], "label": ...}.')
    channels = templates.get("channels", templates.get("images"))
    layout = Layout((channels,) if isinstance(channels, str) else tuple(channels), templates["label"])
    if not all("{case}" in template for template in (*layout.channels, layout.label)):
        raise UsageError("Every template must contain {case}.")
    return layout


def _matcher(template: str) -> Callable[[str], re.Match[str] | None]:
    pattern = re.escape(_without_suffix(template)).replace(r"\?", "[^/]").replace(r"\{channel\}", r"\d{4}")
    pattern = pattern.replace(r"\{case\}", "(?P<case>[^/]+)", 1).replace(r"\{case\}", "(?P=case)")
    return re.compile(pattern).fullmatch


def _without_suffix(name: str) -> str:
    folder, slash, _ = name.rpartition("/")
    return folder + slash + split_name(name)[0]


@dataclass(frozen=True)
class DataRoot:
    root: Path

    @cached_property
    def images(self) -> list[str]:
        return [name for name in list_files(self.root) if is_image(name)]

    def matching(self, template: str) -> dict[str, list[str]]:
        """Case id -> the files that fit the template, in name order."""
        found, match = defaultdict(list), _matcher(template)
        for name in self.images:
            if hit := match(_without_suffix(name)):
                found[hit["case"]].append(name)
        return dict(found)

    def detect(self, by_images: bool = False) -> Layout | None:
        """The named layout that this data follows, if any. With `by_images`, the labels may be absent."""
        labelled = [layout for layout in LAYOUTS.values() if self.matching(layout.label)]
        complete = [
            layout for layout in labelled or (LAYOUTS.values() if by_images else ()) if self._has_images(layout)
        ]
        return next(iter(complete or labelled), None)

    def _has_images(self, layout: Layout) -> bool:
        # A Decathlon case may itself end in four digits, so nnU-Net's images must belong to labelled cases.
        images, labels = self.matching(layout.channels[0]), self.matching(layout.label)
        return bool(images.keys() & labels.keys() if labels else images)

    def cases(self, layout: Layout | None) -> dict[str, list[str]]:
        """Case id -> its reference files. Without a layout every image at any depth is a reference."""
        if layout:
            return self.matching(layout.label)
        found = defaultdict(list)
        for name in self.images:
            found[split_name(name)[0]].append(name)
        return dict(found)

    def labels(self, layout: Layout | None, only: Sequence[str] | None = None) -> dict[str, str]:
        """Case id -> its one reference file."""
        found = self.cases(layout)
        cases = sorted(found if only is None else set(only) & set(found))
        for case in cases:
            if len(found[case]) > 1:
                raise GroundTruthError(
                    Finding(case, "a case has several reference files", excerpt(found[case]), "Keep one.")
                )
        return {case: found[case][0] for case in cases}
