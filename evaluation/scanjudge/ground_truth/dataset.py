"""dataset.json, in which nnU-Net and the Medical Segmentation Decathlon declare a data set's labels."""

import re
from dataclasses import dataclass
from pathlib import Path

from scanjudge.core.errors import BadFileError
from scanjudge.core.schema import settings_file
from scanjudge.io.folders import find_file
from scanjudge.io.text import parse_json

DATASET_FILE = "dataset.json"
IGNORE = "ignore"
_FORM = 'Write them as {"background": 0, "liver": 1, "abdomen": [1, 2]} or as {"0": "background", "1": "liver"}.'


@dataclass(frozen=True)
class Dataset:
    """`structures` gives each name its labels. Neither the background nor the `ignore_label` is among them."""

    structures: dict[str, list[int]]
    ignore_label: int | None

    def as_json(self) -> dict[str, object]:
        """The labels alone. The rest of the file may name hidden cases."""
        ignored = {IGNORE: self.ignore_label} if self.ignore_label else {}
        structures = {name: labels if len(labels) > 1 else labels[0] for name, labels in self.structures.items()}
        return {"labels": {"background": 0, **structures, **ignored}}


def read_dataset(data: Path, home: Path) -> Dataset | None:
    """From beside the references, or beside their folder if that is called `labelsTr` or the like, or from `home`."""
    data = data.absolute()
    lies_above = re.search("label|mask|seg", data.name, re.IGNORECASE) and (data.parent / DATASET_FILE).is_file()
    above = [data.parent] if lies_above else []
    for folder in (data, *above, home):
        path = find_file(folder, DATASET_FILE)
        if path is not None:
            with settings_file(path.name):
                return _parsed(parse_json(path.read_bytes()))
    return None


def _parsed(content: object) -> Dataset | None:
    """Other tools have files of this name too, which declare no labels."""
    entries = content.items() if isinstance(content, dict) else ()
    labels = next((value for key, value in entries if key.strip().lower() == "labels"), None)
    if not isinstance(labels, dict) or not labels:
        return None
    if all(key.strip().isdecimal() and isinstance(name, str) for key, name in labels.items()):
        pairs = [(name.strip(), _values(key)) for key, name in labels.items()]
    else:
        pairs = [(name.strip(), _values(value)) for name, value in labels.items()]
    structures = {name: values for name, values in pairs if values != [0]}
    if len(structures) < sum(values != [0] for _, values in pairs):
        raise BadFileError("two labels have the same name", fix="Rename one.")
    if any(0 in values for values in structures.values()):
        raise BadFileError("a region includes the background", fix="Take 0 out of it.")
    ignored = [label for name in list(structures) if name.lower() == IGNORE for label in structures.pop(name)]
    if len(ignored) > 1:
        raise BadFileError(f"{IGNORE} has several values", fix="Keep one.")
    in_order = sorted(structures.items(), key=lambda entry: (entry[1], entry[0]))
    return Dataset(dict(in_order), ignored[0] if ignored else None)


def _values(given: object) -> list[int]:
    texts = [str(value).strip() for value in (given if isinstance(given, list) else [given])]
    if not texts or not all(re.fullmatch(r"\d{1,9}(\.0)?", text) for text in texts):
        raise BadFileError("its labels are not whole numbers", ", ".join(texts), _FORM)
    return sorted({int(float(text)) for text in texts})
