"""One file as the ground truth. It is linked into a scratch folder, where it is a task's only case."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from scanjudge.core.errors import BadFileError, Finding, MissingDataError, UsageError
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import ROI, DataRoot, Layout
from scanjudge.ground_truth.places import find_task_folders, readable_ground_truth
from scanjudge.ground_truth.task_files import DATASET_FILE, MANIFEST_FILE, has_task_files, read_dataset
from scanjudge.io import dicom
from scanjudge.io.folders import children, find_file, write_json
from scanjudge.io.ids import case_id, folded
from scanjudge.io.images import image_at, read_header
from scanjudge.io.names import is_image, split_name, split_unread, without_ending, words
from scanjudge.io.source import Source

_TABLES = (".csv", ".tsv", ".xlsx")
_OF_PREDICTIONS = {"pred", "preds", "prediction", "predictions", "predicted", "output", "auto"}
_OF_REFERENCES = {"gt", "truth", "groundtruth", "ref", "reference", "references", "manual", "labelstr", "labelsts"}


@dataclass(frozen=True)
class OnePair:
    """`prediction` is None for a folder, a zip or a table, whose cases are matched as usual."""

    folder: TaskFolder
    prediction: Source | None
    notices: list[Finding]


def is_one_file(ground_truth: Path) -> bool:
    with readable_ground_truth():
        if is_image(ground_truth.name) and not ground_truth.exists():
            raise MissingDataError(f"The reference {ground_truth} does not exist.")
        return ground_truth.is_file()


def one_pair(reference: Path, location: Path, scratch: Path, bundle: Path | None, limits: Limits) -> OnePair:
    """The settings that hold for the reference's folder hold for the file: its task files, dataset.json and roi/."""
    if not location.exists():
        raise UsageError(f"The input {location} does not exist.")
    reference, data = reference.absolute(), scratch / "pair"
    beside = reference.parent
    data.mkdir()
    prediction = None
    with readable_ground_truth():
        home = bundle or (beside if has_task_files(beside) else data)
        used = ["task files"] if home == beside else []
        if reference.suffix.lower() in _TABLES:
            (data / f"labels{reference.suffix.lower()}").symlink_to(reference)
        else:
            file = _as_image(reference)
            _link(file, data)
            case = _stem(file.name)
            if find_file(home, MANIFEST_FILE):
                write_json(data / MANIFEST_FILE, {"test": [case]})
            if dataset := read_dataset(beside, beside):
                write_json(data / DATASET_FILE, dataset.as_json())
                used.append(DATASET_FILE)
            used += _link_region_of_interest(case, beside, data)
            if location.is_file() and location.suffix.lower() != ".zip":
                prediction = _as_image(location.absolute())
        (folder,) = find_task_folders(data, is_image, bundle=home, limits=limits)
        folder = replace(
            folder,
            layout=Layout((), "{case}") if folder.info.layout else None,
            home_is_baked=home != data,  # so that the case list of `home` gives way
            lone_prediction=prediction,
        )
    notices = [Finding.general(f"the reference is scored with its folder's {' and '.join(used)}")] if used else []
    return OnePair(folder, prediction, notices + _doubts(reference, location))


def _stem(name: str) -> str:
    """A plug-in's kind may read files with any ending."""
    return case_id(name) if _has_known_ending(name) else Path(name).stem


def _has_known_ending(name: str) -> bool:
    return bool(split_name(name)[1] or split_unread(name)[1])


def _as_image(path: Path) -> Source:
    """Under a name with an ending, which an image's content decides where it has none."""
    name = path.name.lstrip(".~$")
    if not _has_known_ending(name):
        with path.open("rb") as file:
            start = file.read(1024)
        if dicom.recognises(start):
            name += ".dcm"
        else:
            with suppress(BadFileError):
                read_header(Source.of(path))
                name += ".nii"
    return image_at(name, path)


def _link(file: Source, folder: Path) -> None:
    for part in (file, *file.companions):
        (folder / part.name.rpartition("/")[2]).symlink_to(part.path)


def _link_region_of_interest(case: str, beside: Path, data: Path) -> list[str]:
    for folder in children(beside):
        if folder.name.lower() == ROI and folder.is_dir():
            root = DataRoot(folder)
            for name in root.images:
                if folded(without_ending(_stem(name))) == folded(without_ending(case)):
                    (data / ROI).mkdir(exist_ok=True)
                    _link(root.source(name), data / ROI)
    return [f"{ROI}/"] if (data / ROI).exists() else []


def _doubts(reference: Path, location: Path) -> list[Finding]:
    """Both can be meant, and the scores are right for the files as given."""
    if reference.samefile(location):
        return [Finding.general("--ground-truth and --input are the same file, so it is scored against itself")]
    of_reference, of_input = (words(f"{path.absolute().parent.name} {path.name}") for path in (reference, location))
    if (of_reference - of_input) & _OF_PREDICTIONS or (of_input - of_reference) & _OF_REFERENCES:
        cause = "by their names, the two files may be swapped, which changes scores such as sensitivity"
        return [Finding.general(cause, fix="--ground-truth takes the reference, and --input the prediction.")]
    return []
