"""A model's run over a segmentation benchmark: its cases, found and checked before any inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scanjudge.contract.definition import Definition
from scanjudge.contract.predicting import Request, Schedule, Series
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError, MissingDataError, UsageError, blame_ground_truth, count, excerpt
from scanjudge.engine.load import load_task
from scanjudge.ground_truth.layouts import LAYOUTS, DataRoot, Layout, as_layout
from scanjudge.ground_truth.splits import require_splits
from scanjudge.io.images import read_header
from scanjudge.io.placement import ReferenceGrid, place
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.loading import prediction_reader, require_scorable
from scanjudge.kinds.segmentation.model_cases import ImageCase, first_channels_grid
from scanjudge.kinds.segmentation.spec import SegmentationSpec, has_instance_maps


def schedule(definition: Definition, request: Request) -> Schedule:
    folder, spec = definition.folder, definition.spec(SegmentationSpec)
    require_scorable(folder)
    if request.datasets or request.seed is not None:
        raise UsageError("dataset and seed are options for classifiers, and this is a segmentation benchmark.")
    names = require_splits(folder.home, folder.data)[folder.split]
    if not names:
        raise UsageError(f"The manifest's {folder.split} split has no cases.")
    layout = folder.layout or as_layout(folder.info.layout) or folder.root.detect(by_images=True) or LAYOUTS["brats"]
    if not layout.channels:
        raise UsageError(f"The layout names no images. Put their templates first: 'images/{{case}},{layout.label}'.")
    channels = _channel_files(folder.root, layout, names, need_labels=request.score)
    if request.score:
        rules = load_task(replace(folder, layout=layout)).task.rules
        assert isinstance(rules.reader, LabelRuns)
        cases = [_case(name, files, rules.reader) for name, files in channels.items()]
        for case in cases:
            _require_the_references_grid(case, rules.reader.grid(rules.expected(case.name, folder.limits)))
    else:
        reader = prediction_reader(spec, None if has_instance_maps(folder) else spec.label_space)
        cases = [_case(name, files, reader) for name, files in channels.items()]
    go_on = (request.on_missing or spec.on_missing) == "worst"
    return Schedule([Series(cases)], go_on_after_failure=go_on, layout=layout)


def _channel_files(
    root: DataRoot, layout: Layout, names: Sequence[str], need_labels: bool
) -> Mapping[str, tuple[Source, ...]]:
    templates = [*layout.channels, layout.label] if need_labels else layout.channels
    matches = {template: root.matching(template) for template in templates}
    missing = [
        template.replace("{case}", name) for name in names for template in templates if name not in matches[template]
    ]
    if missing:
        raise MissingDataError(
            f"{count(len(missing), 'case file')} not found under {root.root}: {excerpt(missing)}. "
            f"If the data has another layout, name it: {excerpt(LAYOUTS)}."
        )
    channels = {}
    for name in names:
        with blame_ground_truth(name):
            for template, found in matches.items():
                if len(found[name]) > 1 and "{channel}" not in template:
                    raise BadFileError("a case has several files for one template", excerpt(found[name]))
            channels[name] = tuple(root.source(path) for channel in layout.channels for path in matches[channel][name])
    most = max(map(len, channels.values()))
    if short := [name for name, files in channels.items() if len(files) < most]:
        raise MissingDataError(f"Other cases have {most} channel files, but these have fewer: {excerpt(short)}.")
    return channels


def _case(name: str, channels: tuple[Source, ...], reader: LabelRuns) -> ImageCase:
    with blame_ground_truth(name):
        first, *others = map(read_header, channels)
        for header in others:
            place(header, first_channels_grid(first))
    return ImageCase(name, channels, first, reader.label_rules)


def _require_the_references_grid(case: ImageCase, reference: ReferenceGrid) -> None:
    with blame_ground_truth(case.name):
        try:
            place(case.saved_header, reference)
        except BadFileError as error:
            raise BadFileError("the image and its label lie on different grids", error.detail or error.cause) from None
