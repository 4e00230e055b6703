"""The CT-generation kind: from a folder and its settings to a task, its starter files, and its notice in a ranking."""

from dataclasses import asdict, replace

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.offers import Additions, Leaderboard, Ranked, Recognition, Starter, StarterLines, quoted
from scanjudge.contract.places import PerCase
from scanjudge.contract.task import PREDICTION, Input
from scanjudge.core.errors import ChallengeError, Finding, GroundTruthError, blame_ground_truth, excerpt
from scanjudge.features.loading import unresolved
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import TRAINING
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.io.images import open_image
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import restore
from scanjudge.kinds.ct_generation.gathering import gather
from scanjudge.kinds.ct_generation.inputs import REFERENCE, CtVolume, Generated, ReferenceVolume, Unpaired
from scanjudge.kinds.ct_generation.prompts import PROMPT_FILES, find_prompts, match_prompts, read_prompts
from scanjudge.kinds.ct_generation.references import AUDIT, PREPARING, CtTask, Truth
from scanjudge.kinds.ct_generation.report import REPORT
from scanjudge.kinds.ct_generation.spec import CtSpec, require_known
from scanjudge.kinds.ct_generation.stores import Scans
from scanjudge.kinds.ct_generation.training import TrainingFolder
from scanjudge.results.cases import WHOLE

_OPEN_PROTOCOLS = ("standard", "quick")
_AIR_HU = -500


def load(definition: Definition) -> CtTask:
    folder, spec = definition.folder, definition.spec(CtSpec)
    is_new_guess = folder.initialising and definition.inferred and not folder.raw_spec
    if is_new_guess and not (find_prompts(folder.data, folder.home) or _has_training_beside_references(folder)):
        raise ChallengeError(
            "Volumes in Hounsfield units may be generation or synthesis. Run `scanjudge init DIR --kind ct_generation`,"
            " or `--kind synthesis` if each prediction should match its reference voxel by voxel."
        )
    if not folder.raw_spec and definition.replaced_metrics is None and _has_training_beside_references(folder):
        spec = spec.model_copy(update={"metrics": [*spec.metrics, "copies"]})
    of_plugins = [name for name, metric in definition.available.items() if metric.plugin]
    require_known(spec.metrics, of_plugins, f"{SPEC_FILE} of task {folder.id}")
    unresolved(spec.backbones(), definition.plugins)  # raises for a backbone that does not exist
    training = TrainingFolder.of(folder, spec.reading()) if "copies" in spec.metrics else None
    scans = Scans(paired=spec.paired, beside_training=training is not None)
    store = scans.store(folder)
    cases = store.cases()
    folder.require_cases(len(cases))

    prompts, about_prompts = _prompts(definition, spec, cases)
    if cases and prompts is None and "clip" in spec.backbones():  # as `init` writes it
        spec = spec.model_copy(update={"clip": spec.clip.model_copy(update={"prompts": False})})
    reading = asdict(spec.reading())
    if not spec.paired and (masks := CtVolume(**reading).masks_among(store.scans.values())):
        raise GroundTruthError(masks[0])
    truth = Truth(store, cases, prompts, training, definition.plugins)
    if truth.scans and not (folder.initialising or store.path.exists()):
        # Under the wrong `intensity` both sides are unusable, and it is the setting that must be named.
        first = truth.scans[cases[0]]
        with blame_ground_truth(first.name):
            spec.reading().from_file(first, folder.limits, is_reference=True)

    place = PerCase() if spec.paired else Unpaired(count=spec.count or spec.fewest_volumes, or_more=not spec.count)
    inputs = {REFERENCE: Input(ReferenceVolume(**reading), scans), PREDICTION: Input(CtVolume(**reading), place)}
    # The prompts of references that will be mounted later are not known yet.
    has_prompts = prompts is not None or (spec.clip.prompts and not cases)
    names = [metric.name for metric in metrics.in_use(spec, has_prompts=has_prompts)]
    names += [name for name in spec.metrics if name in of_plugins]
    task = definition.task(spec, inputs, truth, metrics=names, cases=cases, narrow=_narrowed if spec.paired else None)
    _check_size(spec, len(task.truth.cases), folder.id)
    return replace(
        task,
        rules=task.rules if spec.paired else task.rules.model_copy(update={"cases": []}),
        keys=metrics.keys_of(task.metrics),
        notices=[*_notices(folder, spec), *about_prompts],
    )


def _narrowed(truth: Truth, cases: list[str]) -> Truth:
    prompts = truth.prompts and {case: truth.prompts[case] for case in cases}
    return replace(truth, cases=cases, prompts=prompts)


def _has_training_beside_references(folder: TaskFolder) -> bool:
    return bool(folder.root.side_images(TRAINING) and replace(folder.root, set_aside=(TRAINING,)).candidates)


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


def recognises(folder: TaskFolder) -> bool:
    if not folder.references or folder.structures:
        return False
    first = next(iter(folder.references.values()))
    with blame_ground_truth(first.name), open_image(first) as image:
        return any(image.scaled(piece, np.float64).min() <= _AIR_HU for piece in image.pieces())


def starter(task: CtTask) -> StarterLines:
    spec = CtSpec()
    lines = [
        "protocol: standard  # open weights; vlm3d-2025 and vlm3d-2026 give the leaderboard's numbers from its weights",
        f"metrics: [{', '.join(task.spec.metrics)}]  # any of: {', '.join(metrics.CHOICES)}",
    ]
    if task.truth.prompts is None and task.rules.cases:
        lines.append("clip: {prompts: false}  # add prompts.csv (columns: case, prompt) and delete this line")
    lines += [
        "# paired: false  # the two sets are unrelated: any names, and any number of volumes unless `count` fixes it",
        "# intensity: percentiles  # for MRI; or a window, such as [0, 1]",
        "# The protocol's defaults:",
        f"# fvd: {{backbone: {spec.fvd.backbone}, shape: {list(spec.fvd.shape)}}}",
        f"# fid: {{backbone: {spec.fid.backbone}, spacing_mm: {spec.fid.spacing_mm}, shape: {list(spec.fid.shape)}}}",
        f"# clip: {{model: {quoted(spec.clip.model)}}}",
    ]
    return StarterLines(lines, has_metrics=True)


def differing_sizes(ranked: Ranked) -> Additions:
    sizes = [len(entry.tasks[ranked.task].cases.values) for entry in ranked.entries]
    if min(sizes) == max(sizes):
        return Additions()
    notice = (
        f"The entries of task {ranked.task} have from {min(sizes)} to {max(sizes)} volumes. FVD, FID, Recall and "
        "Coverage depend on that number; set `count` to fix it, or rank by KID."
    )
    return Additions(notices=[notice])


KIND = Kind(
    name="ct_generation",
    title="CT generation",
    spec=CtSpec,
    load=load,
    subjects=lambda case, spec: [(WHOLE, Generated(case))],
    metrics=metrics.ALL,
    metric_sets=metrics.CHOICES,
    gather=gather,
    sharing=Sharing(restore),
    offers=[Recognition(recognises), Starter(starter), Leaderboard(differing_sizes), AUDIT, PREPARING, REPORT],
)
