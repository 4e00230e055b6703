"""manifest_test.json: the case ids of each split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from scanjudge.core.errors import BadFileError, MissingDataError, UsageError, excerpt
from scanjudge.core.schema import plain_keys, settings_file
from scanjudge.ground_truth.task_files import MANIFEST_FILE
from scanjudge.io.folders import find_file
from scanjudge.io.names import split_name
from scanjudge.io.text import parse_json

SPLITS = ("train", "test")
_FOLDERS = {"train": "labelsTr/", "test": "labelsTs/"}
_FORM = 'Write it as {"train": [ids], "test": [ids]}.'


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise UsageError(f"Unknown split {split!r}; choose from {excerpt(SPLITS)}.")


def find_case_list(*folders: Path) -> Path | None:
    """In the first of `folders` that has one."""
    return next(filter(None, (find_file(folder, MANIFEST_FILE) for folder in folders)), None)


def read_splits(path: Path) -> dict[str, list[str]]:
    with settings_file(path.name):
        data = parse_json(path.read_bytes())
        if not isinstance(data, dict) or len({key.strip().lower() for key in data}) < len(data):
            raise BadFileError("file is not a manifest", fix=_FORM)
        data = plain_keys(data)
        if data.pop("format", 1) not in (1, "1"):
            raise BadFileError("file has a format that this version does not know")
        if unknown := set(data) - set(SPLITS):
            raise BadFileError("file has an unknown key", excerpt(sorted(unknown)), _FORM)
        return {split: _ids(data.get(split) or [], split) for split in SPLITS}


def require_splits(*folders: Path) -> dict[str, list[str]]:
    path = find_case_list(*folders)
    if path is None:
        raise MissingDataError(f"No {MANIFEST_FILE} was found in the bundle or in the data root. {_FORM}")
    return read_splits(path)


def splits_by_folder(files: Mapping[str, Sequence[str]]) -> dict[str, list[str]] | None:
    """nnU-Net's splits, from each case's files. If labelsTr stands alone, it is also what is tested."""
    train, test = ([case for case, names in files.items() if in_split(names, split)] for split in SPLITS)
    return {"train": sorted(train), "test": sorted(test or train)} if train else None


def in_split(names: Sequence[str], split: str) -> list[str]:
    return [name for name in names if name.startswith(_FOLDERS[split])]


def _ids(entries: object, split: str) -> list[str]:
    if not isinstance(entries, list) or not all(type(entry) in (str, int) for entry in entries):
        raise BadFileError(f"{split} is not a list of case ids", fix=_FORM)
    ids = [split_name(str(entry))[0] for entry in entries if str(entry).strip()]
    if len(set(ids)) < len(ids):
        raise BadFileError(f"{split} lists a case twice", fix="List each case once.")
    return ids
