"""Where only one side names its structures, numbers match them if the whole submission bears that out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from scanjudge.contract.rules import Files
from scanjudge.core.errors import BadFileError, Finding, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.structures import label_values, plain
from scanjudge.io.names import is_image
from scanjudge.io.source import Source
from scanjudge.io.structures import holds_structures, read_structures
from scanjudge.kinds.segmentation.overlaps import Key
from scanjudge.kinds.segmentation.structures import NEEDS_NAMES, MaskFile, Segmentation


def doubts_about_numbers(cases: Mapping[str, Files], reader: Segmentation, limits: Limits) -> list[Finding]:
    """A file that cannot be read is passed over here, and refused when it is read."""
    if len(reader.lacking(())) < 2:
        return []
    files = [file for file, *_ in cases.values() if not isinstance(file, MaskFile)]
    names = {label: name for label, name in (reader.label_space or {}).items() if label}
    has_names = [name != str(label) for label, name in names.items()]
    doubts = []
    if reader.numbers_are_assumed and any(has_names):
        doubts += _of_label_maps([file for file in files if is_image(file.name)], reader, limits)
    if reader.numbers_are_assumed or not all(has_names):
        doubts += _of_dicom([file for file in files if not is_image(file.name)], reader, limits)
    return doubts


def _of_label_maps(files: Iterable[Source], reader: Segmentation, limits: Limits) -> list[Finding]:
    """Reads only until each label has been met."""
    met = set[Key]()
    for file in files:
        with suppress(BadFileError):
            met.update(reader.key_of(str(value)) for value in label_values(file, limits) or ())
        if not reader.lacking(met):
            break
    return _of_unused(met, reader)


def _of_dicom(files: Iterable[Source], reader: Segmentation, limits: Limits) -> list[Finding]:
    met = set[Key]()
    names, numbers = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for file in filter(holds_structures, files):
        with suppress(BadFileError):
            structures = read_structures(file, limits).structures
            met.update(reader.keys_in(structures))
            uses = Counter(name for name, _ in structures)
            for (name, number), _ in reader.matched_by_number(structures):
                names[str(number)].add(plain(name))
                if uses[name] == 1 and name:
                    numbers[plain(name)].add(str(number))
    twofold = [
        f"{one} is {' and '.join(sorted(others))}"
        for one, others in (*names.items(), *numbers.items())
        if len(others) > 1
    ]
    if twofold:
        cause = "the structures' numbers differ from case to case, so they cannot stand for the labels"
        return [Finding.general(cause, excerpt(twofold), NEEDS_NAMES)]
    return _of_unused(met, reader) if names else []


def _of_unused(met: Collection[Key], reader: Segmentation) -> list[Finding]:
    """A writer that leaves a structure out often numbers the rest from 1."""
    if not (any(met) and (unused := reader.lacking(met))):
        return []
    cause = "one side has no names, and the submission has fewer structures than the task, so numbers cannot match them"
    return [Finding.general(cause, f"no prediction has {excerpt(unused)}", NEEDS_NAMES)]
