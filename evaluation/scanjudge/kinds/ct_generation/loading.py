"""From a task's folder and settings to the task, or to the reason why they do not fit together."""

from __future__ import annotations

from dataclasses import asdict, replace

from scanjudge.contract.definition import Definition
from scanjudge.contract.inputs import PREDICTION, Input
from scanjudge.contract.places.per_case import PerCase
from scanjudge.core.errors import (
    ChallengeError,
    Finding,
    GroundTruthError,
    MissingDataError,
    blame_ground_truth,
    excerpt,
)
from scanjudge.features.resolve import unresolved
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import TRAINING
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.inputs import REFERENCE, CtVolume, ReferenceVolume, Unpaired, masks_among
from scanjudge.kinds.ct_generation.prompts import PROMPT_FILES, find_prompts, match_prompts, read_prompts
from scanjudge.kinds.ct_generation.references import References, Scans, reference_cases
from scanjudge.kinds.ct_generation.spec import CtSpec, require_known
from scanjudge.kinds.ct_generation.task import CtTask, Truth
from scanjudge.kinds.ct_generation.training_folder import TrainingFolder

_OPEN_PROTOCOLS = ("standard", "quick")


def load(definition: Definition) -> CtTask:
    folder, spec = definition.folder, definition.spec(CtSpec)
    if folder.initialising and definition.inferred:
        _require_a_sign_of_generation(folder)
    if not folder.raw_spec and _has_training_beside_references(folder):
        spec = spec.model_copy(update={"metrics": [*spec.metrics, "copies"]})
    of_plugins = [name for name, metric in definition.available.items() if metric.plugin]
    require_known(spec.metrics, of_plugins, f"{SPEC_FILE} of task {folder.id}")
    unresolved(spec.backbones(), definition.plugins)  # raises for a backbone that does not exist
    training = _training(folder, spec) if "copies" in spec.metrics else None
    scans = Scans(paired=spec.paired, beside_training=training is not None)
    store = scans.store(folder)
    cases = reference_cases(store)
    folder.require_cases(len(cases))
    _check_size(spec, len(cases), folder.id)

    prompts, about_prompts = _prompts(definition, spec, cases)
    if cases and prompts is None and "clip" in spec.backbones():  # as `init` writes it
        spec = spec.model_copy(update={"clip": spec.clip.model_copy(update={"prompts": False})})
    if not spec.paired and (masks := masks_among(store.scans.values(), spec.reading())):
        raise GroundTruthError(masks[0])
    references = References(store, cases, prompts)
    if not folder.initialising:
        _require_fitting_intensity(references, spec)

    place = PerCase() if spec.paired else Unpaired(count=spec.count or spec.fewest_volumes, or_more=not spec.count)
    reading = asdict(spec.reading())
    inputs = {REFERENCE: Input(ReferenceVolume(**reading), scans), PREDICTION: Input(CtVolume(**reading), place)}
    # The prompts of references that will be mounted later are not known yet.
    has_prompts = prompts is not None or (spec.clip.prompts and not cases)
    names = [metric.name for metric in metrics.in_use(spec, has_prompts=has_prompts)]
    names += [name for name in spec.metrics if name in of_plugins]
    truth = Truth(references, training, definition.plugins)
    task = definition.task(spec, inputs, truth, metrics=names, cases=cases)
    return replace(
        task,
        rules=task.rules if spec.paired else task.rules.model_copy(update={"cases": []}),
        keys=metrics.keys_of(task.metrics),
        notices=[*_notices(folder, spec), *about_prompts],
    )


def _require_fitting_intensity(references: References, spec: CtSpec) -> None:
    """Under the wrong `intensity` both sides are unusable, and it is the setting that must be named."""
    first = next(iter(references.scans.values()), None)
    if first and not references.store.path.exists():
        with blame_ground_truth(first.name):
            spec.reading().from_file(first, references.store.folder.limits, is_reference=True)


def _require_a_sign_of_generation(folder: TaskFolder) -> None:
    if not (folder.raw_spec or find_prompts(folder.data, folder.home) or _has_training_beside_references(folder)):
        raise ChallengeError(
            "Volumes in Hounsfield units may be generation or synthesis. Run `scanjudge init DIR --kind ct_generation`,"
            " or `--kind synthesis` if each prediction should match its reference voxel by voxel."
        )


def _has_training_beside_references(folder: TaskFolder) -> bool:
    return bool(folder.root.side_images(TRAINING) and replace(folder.root, set_aside=(TRAINING,)).candidates)


def _training(folder: TaskFolder, spec: CtSpec) -> TrainingFolder:
    training = TrainingFolder.of(folder, spec.reading())
    if not training.is_present and not folder.allow_empty:
        raise MissingDataError(
            f"Task {folder.id} scores `copies` but has no training scans. Put them in a folder {TRAINING}/ beside "
            "its task files."
        )
    return training


def _check_size(spec: CtSpec, cases: int, task: str) -> None:
    if 0 < cases < spec.fewest_volumes:
        raise ChallengeError(f"Task {task} has one case, and a score of the whole set needs at least two.")
    if "fvd" in spec.metrics and spec.fvd.chunk_size and cases % spec.fvd.chunk_size == 1:
        raise ChallengeError(
            f"Task {task} has {cases} cases, so FVD's last chunk of {spec.fvd.chunk_size} holds one case and has no "
            "covariance; the official evaluator would drop FVD_CTNet. "
            "Add or remove a case, or set fvd.chunk_size to null."
        )


def _notices(folder: TaskFolder, spec: CtSpec) -> list[Finding]:
    networks = ", ".join(f"{block} on {name}" for block, name in spec.backbones().items())
    cause = f"protocol {spec.protocol}: {networks or 'no network'}"
    if spec.overrides():
        cause += f", with {excerpt(spec.overrides())} changed"
    if spec.protocol in _OPEN_PROTOCOLS or spec.overrides():
        cause += "; these numbers are not comparable with the VLM3D leaderboard"
    notices = [Finding.general(cause)]
    if folder.info.description:
        notices.append(Finding.general(folder.info.description.rstrip(".")))
    if "copies" not in spec.metrics and _has_training_beside_references(folder):
        notices.append(
            Finding.general(f"{TRAINING}/ of task {folder.id} is not used", fix="Add `copies` to `metrics`.")
        )
    if "clip" in spec.metrics and not spec.paired:
        notices.append(Finding.general("the CLIP scores need pairs, so they are left out of this unpaired task"))
    return notices


def _prompts(definition: Definition, spec: CtSpec, cases: list[str]) -> tuple[dict[str, str] | None, list[Finding]]:
    folder = definition.folder
    if not ("clip" in spec.backbones() and spec.clip.prompts and cases):
        return None, []
    if path := find_prompts(folder.data, folder.home):
        entries, doubts = read_prompts(path, cases)
        prompts, lacking = match_prompts(entries, cases, spec.clip)
        return prompts, [*doubts, *lacking]
    is_guessed = definition.inferred and "metrics" not in folder.raw_spec
    is_new = folder.initialising and not folder.raw_spec
    if (is_guessed or is_new) and spec.protocol in _OPEN_PROTOCOLS:
        return None, [Finding.general(f"task {folder.id} has no prompts, so CLIPScore and CLIPScore_mean are left out")]
    raise ChallengeError(
        f"Task {folder.id} scores CLIP but has no prompts. Add one of {excerpt(PROMPT_FILES)} "
        "beside its task files, or set `clip: {prompts: false}` to keep CLIPScore_I2I alone."
    )
