"""From the lists of pairs to a task: its settings, and each pair's files."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from scanjudge.contract.definition import Definition
from scanjudge.contract.readers.fields import DisplacementField
from scanjudge.contract.task import PREDICTION, Input, Task
from scanjudge.core.errors import ChallengeError, Finding, GroundTruthError, count, excerpt
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.io.ids import folded
from scanjudge.io.source import Source
from scanjudge.kinds.registration.lists import SIDES, Listed, PairList, read_lists
from scanjudge.kinds.registration.naming import Images, PerPair, case_names, linked_cases
from scanjudge.kinds.registration.references import Finder, Found, ImageGrid, Unread, image_name, is_table
from scanjudge.kinds.registration.spec import RegistrationSpec

RegistrationTask = Task[RegistrationSpec, None]
Roles = dict[str, Source]
NEEDS = {"tre": "landmarks", "dice": "labels", "hd95": "labels"}  # metric -> what both images must have
_UNOFFICIAL = Finding.general(
    "the list of pairs is Learn2Reg's, but these scores do not follow its conventions",
    fix="For the official numbers, give --benchmark learn2reg or lumir24.",
)


def load(definition: Definition) -> RegistrationTask:
    folder = definition.folder
    lists = read_lists(folder.data, definition.spec(RegistrationSpec).pairs, folder.allow_empty)
    spec = _with_listed_settings(definition, lists)
    listed = [pair for pair_list in lists for pair in pair_list.pairs]
    asked = {metric for pair in listed for metric in pair.metrics}
    finder = Finder(folder)
    images, files = _find_pairs(finder, listed, spec, asked)
    cases = sorted(images) if folder.listed_cases is None else folder.select_cases(images)
    files = {case: files[case] for case in cases}
    unused = [] if spec.metrics or asked else _unused_folders(finder, spec, files.values())
    if spec.metrics is None:
        spec = spec.model_copy(update={"metrics": _usual_metrics(definition.kind_metrics, asked, files.values())})
    _require_landmark_units(spec, files.values())

    by_role: dict[str, Roles] = {side: {} for side in SIDES}
    for case, roles in files.items():
        for role, file in roles.items():
            by_role.setdefault(role, {})[case] = file
    readers = {role: ImageGrid() if role in SIDES else Unread() for role in by_role}
    prediction = {
        PREDICTION: Input(
            DisplacementField(units=spec.field_units), PerPair(pairs={case: images[case] for case in cases})
        )
    }
    references = {role: Input(readers[role], Found(files=found)) for role, found in by_role.items()}
    task = definition.task(spec, references | prediction, None)
    units = {"tre": spec.tre_unit, "hd95": spec.hd95_unit}
    metrics = tuple(replace(each, unit=units.get(each.name, each.unit)) for each in task.metrics)
    task = replace(task, selection=replace(task.selection, metrics=metrics))
    if any(grid.known == "shape" for grid in task.rules.grids.values()):
        raise ChallengeError(f"Task {folder.id} has pictures, whose axes a field cannot name. Save them as .nii.gz.")
    is_unofficial = any(pair_list.settings for pair_list in lists) and "moving_edge" not in spec.model_fields_set
    linked = linked_cases({case: images[case] for case in task.references})
    notices = [*unused, *_coverage(task), *_about_links(linked), *([_UNOFFICIAL] if is_unofficial else [])]
    return replace(
        task,
        inputs={role: Input(reader, Found()) for role, reader in readers.items()} | prediction,  # each job has a copy
        notices=[*task.notices, *notices],
        linked=linked,
    )


def _with_listed_settings(definition: Definition, lists: Sequence[PairList]) -> RegistrationSpec:
    stated = definition.spec(RegistrationSpec).model_fields_set
    implied: dict[str, object] = {}
    for pair_list in lists:
        for name, values in pair_list.settings.items():
            if name not in stated and any(implied.setdefault(name, value) != value for value in values):
                raise ChallengeError(f"The list of pairs gives `{name}` several values. Set it in {SPEC_FILE}.")
    return definition.spec(RegistrationSpec, **implied)


def _find_pairs(
    finder: Finder, listed: Sequence[Listed], spec: RegistrationSpec, asked: Collection[str]
) -> tuple[dict[str, Images], dict[str, Roles]]:
    """Two lists may have the same pair, each for metrics of its own."""
    of_rows = [Images(*(image_name(pair.cells[side]) for side in SIDES)) for pair in listed]
    images: dict[str, Images] = {}
    files = defaultdict[str, Roles](dict)
    seen = set()
    for pair, names, usual_name in zip(listed, of_rows, case_names(of_rows), strict=True):
        case = pair.cells.get("case", usual_name)
        if (folded(case), pair.metrics) in seen or images.setdefault(case, names) != names or "/" in case:
            fix = "List each pair once, and give it a name of its own without a slash in a column `case`."
            raise GroundTruthError(Finding(case, "a pair is listed twice, or its name cannot be its file's", fix=fix))
        seen.add((folded(case), pair.metrics))
        files[case] |= _files_of(finder, pair, names, spec, asked)
    return images, dict(files)


def _files_of(finder: Finder, pair: Listed, names: Images, spec: RegistrationSpec, asked: Collection[str]) -> Roles:
    def find(role: str, sort: str) -> Source | None:
        if role in pair.cells:
            return finder.stated(pair.cells[role], tables="landmarks" in role) if pair.cells[role] else None
        return finder.of_image(pair.cells[role.partition("_")[0]], sort)

    folders = {"labels": "labels", "landmarks": spec.landmarks}
    if spec.landmarks == "keypoints" and names.modalities and not names.has_usual_modalities:
        folders["landmarks"] += "".join(str(int(modality)) for modality in sorted(names.modalities))  # Learn2Reg's
    found: dict[str, Source | None] = {}
    for content, sort in folders.items():
        is_needed = content in map(NEEDS.get, pair.metrics)
        if content in map(NEEDS.get, asked) and not is_needed:
            continue  # another list chooses the pairs for that
        sides = {f"{side}_{content}": find(f"{side}_{content}", sort) for side in SIDES}
        if all(sides.values()):
            found |= sides
        elif is_needed or (any(sides.values()) and not pair.metrics):
            lacking = [name for name, file in zip(names, sides.values(), strict=True) if file is None]
            fix = f"Add a file of its name to the folder {sort}."
            raise GroundTruthError(Finding(excerpt(lacking), f"an image of a pair has no {content}", fix=fix))
    if spec.jacobian_region == "fixed_mask":
        found["region"] = find("fixed_mask", "masks")
    if spec.jacobian_region == "moving_image":
        found["region"] = finder.of_image(pair.cells["moving"], "images")
    if "region" in found and found["region"] is None:
        cause = f"a pair lacks its {spec.jacobian_region.replace('_', ' ')}, to which `jacobian_region` refers"
        raise GroundTruthError(Finding(excerpt(names), cause, fix="Add it to the folder masks or images."))
    for side, name in zip(SIDES, names, strict=True):
        image, mask = (finder.of_image(pair.cells[side], sort) for sort in ("images", "masks"))
        candidates = image, found.get(f"{side}_labels"), found.get(f"{side}_landmarks"), mask
        found[side] = next((file for file in candidates if file and not is_table(file.name)), None)
        if found[side] is None:
            fix = "Add it to the folder images, or its label map to the folder labels."
            raise GroundTruthError(Finding(name, "an image of a pair is missing, so its grid is unknown", fix=fix))
    return {role: file for role, file in found.items() if file}


def _usual_metrics(known: Sequence[str], asked: Collection[str], files: Collection[Roles]) -> list[str]:
    """In an order in which no metric leads that the zero field wins."""
    if unknown := sorted(set(asked) - set(known)):
        raise ChallengeError(f"The list of pairs asks for the metric {unknown[0]}. Set `metrics` in {SPEC_FILE}.")
    present = {role.partition("_")[2] for roles in files for role in roles}
    possible = [name for name, content in NEEDS.items() if content in present or not files]
    if not (asked or possible):
        raise ChallengeError("No pair has labels or landmarks. Put each image's in the folder labels or landmarks.")
    return [name for name in known if name in asked] or [*possible, "sdlogj"]


def _require_landmark_units(spec: RegistrationSpec, files: Collection[Roles]) -> None:
    has_tables = any(is_table(file.name) for roles in files for file in roles.values())
    if has_tables and spec.landmark_units is None and "tre" in (spec.metrics or ()):
        raise ChallengeError(
            f"The landmarks' tables do not show their unit. Set `landmark_units` in {SPEC_FILE} to voxels, "
            "voxels_from_1, lps_mm or ras_mm."
        )


def _unused_folders(finder: Finder, spec: RegistrationSpec, files: Collection[Roles]) -> list[Finding]:
    """Why a task that lists no metrics lacks one that its folders suggest."""
    notices = []
    for content, sort in {"labels": "labels", "landmarks": spec.landmarks}.items():
        if finder.has_folder(sort) and not any(f"fixed_{content}" in roles for roles in files):
            cause = f"no file in the folder {sort} is of a pair's image, so the task scores no {content}"
            fix = "Name each after its image. Landmarks are a .csv, .tsv, .txt or .xlsx table, or a label map."
            notices.append(Finding.general(cause, fix=fix))
    return notices


def _coverage(task: RegistrationTask) -> list[Finding]:
    """Which pairs a metric leaves out."""
    notices = []
    for content, metric in {NEEDS[metric.name]: metric for metric in task.metrics if metric.name in NEEDS}.items():
        lacking = [case for case, roles in task.references.items() if f"fixed_{content}" not in roles]
        if lacking and len(lacking) == len(task.references):
            raise ChallengeError(f"No pair has {content}, which {metric.key} needs. Add them, or change `metrics`.")
        if lacking:
            cause = f"{count(len(lacking), 'pair')} without {content}, left out of the keys that need those"
            notices.append(Finding.general(cause, excerpt(lacking)))
    return notices


def _about_links(linked: Mapping[str, str]) -> list[Finding]:
    sets = count(len(set(linked.values())), "independent set")
    cause = f"pairs share images or subjects, so intervals rest on {sets} unless groups.csv names the patients"
    return [Finding.general(cause)] if linked else []
