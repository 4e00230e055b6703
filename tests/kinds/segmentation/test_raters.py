"""Several raters and probability maps, against brute force and as people send them."""

import json
import shutil

import numpy as np
import pytest
from scipy import integrate, stats

import challenge_layouts
import scanjudge
from scanjudge.core.errors import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.kinds.segmentation.rater_metrics import RATER_METRICS
from scanjudge.metrics import calibration
from scanjudge.organiser.prepare import write_perfect_submission
from support import ROOT, golden, read_json, save, write_task

SHAPE = (6, 5, 4)
AFFINE = np.diag([2, 3, 5, 1.0])
VOXEL_ML = 0.03
LABELS = {0: "background", 1: "liver", 2: "left kidney"}
REGIONS = {"liver": [1], "both": [1, 2]}
ALL = ["dice", "specificity", "rater_dice", "level_dice", "confidence", "brier", "ece", "volume_crps"]
LAYOUT = "{case}/reader_{rater}"


def drawn(seed, raters=3):
    """The raters' label maps, the probabilities of labels 0 to 2 in 64ths, and the predicted labels."""
    rng = np.random.default_rng(seed)
    common = rng.integers(0, 3, SHAPE)
    maps = np.where(rng.random((raters, *SHAPE)) < 0.7, common, rng.integers(0, 3, (raters, *SHAPE)))
    odds = rng.dirichlet([1, 1, 1], SHAPE) / 2 + np.eye(3)[common] / 2
    chances = np.moveaxis(rng.multinomial(64, odds), -1, 0) / 64
    return maps.astype(np.uint8), chances.astype(np.float32), rng.integers(0, 3, SHAPE).astype(np.uint8)


def put(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path.with_name(path.name + ".nii.gz"), array, AFFINE)


def write(folder, cases, layout=LAYOUT, names=("{}/segmentation", "{}/probability_liver", "{}/probability_2"), **spec):
    truth, entry = folder / "truth", folder / "entry"
    for n, (maps, chances, labels) in enumerate(cases):
        for rater, voxels in enumerate(maps):
            put(truth / layout.format(case=f"c{n}", rater="abcd"[rater]), voxels)
        for name, voxels in zip(names, (labels, *chances[1:]), strict=True):
            if name:
                put(entry / name.format(f"c{n}"), voxels)
    spec = {"label_space": LABELS, "probabilities": "with_labels", "metrics": ALL} | spec
    write_task(truth, "segmentation", {"layout": layout}, **spec)
    return entry, truth


def scores(entry, truth, **options):
    (task,) = scanjudge.evaluate(entry, truth, workers=1, **options).tasks.values()
    return task.scores


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def brute_force(maps, chances, labels, consensus):
    scored = (maps != 9).all(axis=0)
    maps, chances, labels = maps[:, scored], chances[:, scored].astype(float), labels[scored]
    top = chances.max(axis=0)
    bins = [np.floor(top * 15) == place for place in range(16)]
    gaps = [abs((rater == chances.argmax(axis=0))[b].sum() - top[b].sum()) for rater in maps for b in bins]
    expected = {"ECE": sum(gaps) / maps.size}
    for region, members in REGIONS.items():
        masks, chance, predicted = np.isin(maps, members), chances[members].sum(axis=0), np.isin(labels, members)
        share = masks.mean(axis=0)
        inside = {"majority": share > 0.5, "union": share > 0}.get(consensus, share == 1)
        outside = share == 0 if consensus == "unanimous" else ~inside
        volumes, volume = masks.sum(axis=1) * VOXEL_ML, chance.sum() * VOXEL_ML
        normal = stats.norm(volumes.mean(), volumes.std())
        ys = np.linspace([volume - 5, volume], [volume, volume + 5], 20001).T
        of_region = {
            "Dice": dice(inside, predicted & (inside | outside)),
            "Specificity": (~predicted)[outside].mean(),
            "RaterDice": np.mean([dice(mask, predicted) for mask in masks]),
            "LevelDice": np.mean([dice(share >= n / 10, chance >= n / 10) for n in range(1, 10)]),
            "Confidence": (chance[inside].mean() + 1 - chance[outside].mean()) / 2,
            "Brier": ((chance - masks) ** 2).mean(),
            "VolumeCRPS": integrate.simpson([normal.cdf(ys[0]) ** 2, normal.sf(ys[1]) ** 2], x=ys).sum(),
        }
        expected |= {f"{key}_{region}": value for key, value in of_region.items()}
    return expected


@pytest.mark.parametrize(("seed", "consensus"), [(0, "majority"), (1, "unanimous"), (2, "union"), (3, "intersection")])
def test_every_metric_is_as_brute_force_gives_it(tmp_path, monkeypatch, seed, consensus):
    monkeypatch.setattr(calibration, "_PIECE", 50)
    cases = [drawn(seed, raters=4), drawn(seed + 10, raters=3)]
    cases[0][0][1, 0], cases[0][0][2, :, 0] = 9, 9
    found = scores(*write(tmp_path, cases, eval_regions=REGIONS, consensus=consensus, ignore_label=9))
    first, second = (brute_force(*case, consensus) for case in cases)
    assert {key: found[key] for key in first} == pytest.approx({key: (first[key] + second[key]) / 2 for key in first})
    assert "ECE_liver" not in found


def test_names_of_files_and_raters_change_nothing(tmp_path):
    cases = [drawn(0), drawn(1)]
    reordered = [(maps[::-1], chances, labels) for maps, chances, labels in cases]
    forms = [
        write(tmp_path / "a", cases),
        write(tmp_path / "b", reordered, "{rater}/{case}", ("{}", "{}_liver_prob", "{}_Probability-Left_Kidney")),
    ]
    put(forms[0][0] / "c0/probability_background", cases[0][1][0])
    put(forms[1][1] / "images/c0", cases[0][1][0] * 300)
    outputs = [tmp_path / "first", tmp_path / "second"]
    first, second = (scores(*form, output=to, report=True) for form, to in zip(forms, outputs, strict=True))
    assert first == second
    assert len(scanjudge.rank(outputs, ["ECE", "Dice_liver"], resamples=100, output=tmp_path / "rank")["entries"]) == 2
    (task,) = read_json(outputs[0] / "details.json")["tasks"].values()
    assert set(task["per_case"]["c0"]) == {"liver", "left kidney", ""}


def test_probabilities_alone_give_the_most_probable_label(tmp_path):
    maps, chances, _ = drawn(0, raters=1)
    case = maps, chances, chances.argmax(axis=0).astype(np.uint8)
    spec = {"layout": "{case}", "metrics": ["dice", "ece", "brier"]}
    alone = write(tmp_path / "a", [case], names=("", "{}/prob_1", "{}/prob_2"), probabilities="alone", **spec)
    assert scores(*alone) == scores(*write(tmp_path / "b", [case], **spec))


def test_one_label_takes_one_file_for_each_case(tmp_path):
    masks = (drawn(0)[0] == 1).astype(np.uint8)
    chances = np.stack([masks.mean(axis=0, dtype=np.float32)] * 3)
    spec = {"label_space": {1: "liver"}, "probabilities": "alone"}
    found = scores(*write(tmp_path, [(masks, chances, None)], names=("", "{}", ""), **spec))
    assert (found["Dice"], found["LevelDice"]) == (1, 1)


def test_raters_need_no_task_files_and_no_probabilities(tmp_path):
    maps, chances, labels = drawn(0)
    maps[0][maps[0] == 2] = 0
    entry, truth = write(tmp_path, [(maps, chances, labels)], names=("{}", "", ""))
    for path in truth.glob("*.yaml"):
        path.unlink()
    assert scores(entry, truth, layout=LAYOUT)["Dice_2"] == pytest.approx(dice((maps == 2).sum(0) > 1, labels == 2))
    scanjudge.init(truth, layout=LAYOUT, workers=1)
    assert scores(entry, truth)["Dice_1"] == pytest.approx(dice((maps == 1).sum(0) > 1, labels == 1))


def test_probability_where_nothing_is_marked_or_predicted_costs(tmp_path):
    nothing = np.zeros((3, *SHAPE), np.uint8)
    cases = [drawn(0), (nothing, np.full((3, *SHAPE), 0.25, np.float32), nothing[0])]
    one, both = scores(*write(tmp_path / "a", cases[:1])), scores(*write(tmp_path / "b", cases))
    assert [both[key] for key in ("Dice", "Confidence")] == [one[key] for key in ("Dice", "Confidence")]
    assert both["Brier"] == pytest.approx((one["Brier"] + 0.25**2) / 2)
    assert both["ECE"] == pytest.approx((one["ECE"] + 0.5) / 2)
    assert "Confidence" not in scores(*write(tmp_path / "c", cases[1:]))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("probability_liver", np.nan, "NaN"),
        ("probability_liver", 255, "range from 0 to 1"),
        ("probability_liver", 1, "add up to more than 1"),
        ("liver_confidence", 0, "duplicate"),
        ("probability_liver", None, "probability maps are missing"),
        ("segmentation", None, "prediction is missing"),
    ],
)
def test_check_and_evaluate_refuse_alike(tmp_path, name, value, message):
    entry, truth = write(tmp_path, [drawn(0), drawn(1)])
    scanjudge.init(truth, workers=1)
    if value is None:
        (entry / f"c1/{name}.nii.gz").unlink()
    else:
        put(entry / "c1" / name, np.full(SHAPE, value, np.float32))
    with pytest.raises(SubmissionError, match=message):
        scores(entry, truth)
    with pytest.raises(SubmissionError, match=message):
        scanjudge.check(entry, truth, workers=1)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"probabilities": None}, "level_dice needs probability maps"),
        ({"layout": "{case}"}, "rater_dice needs several raters"),
        ({"layout": "{case}", "consensus": "union"}, "consensus needs several raters"),
        ({"per_region": {"liver": {"ece_bins": 5}}}, "ece is of all labels at once"),
    ],
)
def test_settings_without_their_input_are_refused(tmp_path, spec, message):
    with pytest.raises(ChallengeError, match=message):
        scores(*write(tmp_path, [drawn(0)], **spec))


def test_a_fault_names_the_raters_file(tmp_path):
    entry, truth = write(tmp_path, [drawn(0)])
    put(truth / "c0/reader_c", np.zeros((3, 3, 3), np.uint8))
    with pytest.raises(ChallengeError, match="reader_c"):
        scanjudge.init(truth, workers=1)
    shutil.copy(truth / "c0/reader_a.nii.gz", truth / "c0/reader_a.nii")
    with pytest.raises(ChallengeError, match="a rater has several files"):
        scores(entry, truth)


def test_the_perfect_submission_is_the_consensus(tmp_path):
    _, truth = write(tmp_path, [drawn(0)], consensus="unanimous")
    write_perfect_submission(*load_tasks(task_folders(truth)), tmp_path / "perfect")
    found = scores(tmp_path / "perfect", truth)
    assert [found[key] for key in ("Dice", "LevelDice", "Confidence")] == [1, 1, 1]


def test_an_algorithms_job_has_an_output_for_each_map(tmp_path):
    entry, truth = write(tmp_path, [drawn(0)])
    sockets = {"organs": "segmentation", "liver-confidence": "probability_liver", "left-kidney-prob": "probability_2"}
    for slug, stem in sockets.items():
        (folder := tmp_path / "jobs/job/output/images" / slug).mkdir(parents=True)
        shutil.copy(entry / f"c0/{stem}.nii.gz", folder / "output.nii.gz")
    job = {
        "pk": "job",
        "inputs": [{"socket": {"slug": "ct", "relative_path": "images/ct"}, "image": {"name": "c0.mha"}}],
        "outputs": [{"socket": {"slug": slug, "relative_path": f"images/{slug}"}} for slug in sockets],
    }
    (tmp_path / "jobs/predictions.json").write_text(json.dumps([job]))
    assert scores(tmp_path / "jobs", truth, platform="grand-challenge-algorithm") == scores(entry, truth)


def test_the_docs_have_each_metrics_description():
    page = (ROOT / "docs/segmentation.md").read_text()
    assert [metric.name for metric in RATER_METRICS if metric.description not in page] == []


def test_curvas_is_as_its_code_in_each_case(tmp_path):
    challenge_layouts.write("curvas24", tmp_path, golden("challenges"))
    (task,) = scanjudge.evaluate(
        tmp_path / "submission", tmp_path / "truth", benchmark="curvas24", workers=1
    ).tasks.values()
    for n, official in enumerate(golden("challenges")["curvas24"]["values"]["cases"]):
        organs = [task.cases.values[f"c{n}"][organ] for organ in challenge_layouts.ORGANS]
        assert [organ["dice"] for organ in organs] == pytest.approx(official["dice_as_volume"], abs=1e-6)
        assert [organ["confidence"] for organ in organs] == pytest.approx(official["confidence"], abs=1e-6)
        # The script integrates numerically, over a step.
        assert [1000 * organ["curvas_crps"] for organ in organs] == pytest.approx(official["crps"], rel=2e-3)


@pytest.mark.parametrize(
    "raters",
    [
        ("1", "2", "all"),
        ("r1", "r2", "r1_old"),
        ("left", "right", "Consensus"),
        ("left", "right", "GT"),
        ("ann", "bob", "bob copy"),
        ("r1", "r2", "expert"),
    ],
)
def test_a_file_that_is_no_raters_is_refused(tmp_path, raters):
    maps, _, labels = drawn(0)
    for rater, voxels in zip(raters, maps, strict=True):
        put(tmp_path / "truth" / f"c1/annotation_{rater}", voxels)
    put(tmp_path / "entry" / "c1", labels)
    with pytest.raises(scanjudge.ChallengeError, match=f"{raters[2]} of c1.*suggests a consensus or a copy. Move"):
        scanjudge.evaluate(tmp_path / "entry", tmp_path / "truth", layout="{case}/annotation_{rater}", workers=1)


@pytest.mark.parametrize("name", ["liver", "kidney", "background"])
def test_a_lone_map_must_be_that_of_the_tasks_label(tmp_path, name):
    mask = np.pad(np.ones((3, 3, 3), np.uint8), 2)
    put(tmp_path / "truth" / "c1", mask)
    put(tmp_path / "entry" / f"c1/probability_{name}", mask * np.float32(0.75))
    settings = {"label_space": {1: "liver"}, "probabilities": "alone", "metrics": ["dice"]}
    folders = tmp_path / "entry", tmp_path / "truth"
    if name == "liver":
        assert scanjudge.evaluate(*folders, settings=settings, workers=1).scores["Dice"] == 1
    else:
        with pytest.raises(scanjudge.SubmissionError, match="something else than the task's label"):
            scanjudge.evaluate(*folders, settings=settings, workers=1)


@pytest.mark.parametrize("labels", [1, 2])
@pytest.mark.parametrize("form", ["{case}/probability_{label}", "{case}_prob_{label}", "{case}_{label}_softmax"])
def test_a_labels_number_may_be_a_cases_name(tmp_path, labels, form):
    for case in (1, 2, 10):
        reference = drawn(case)[0][0].clip(max=labels)
        put(tmp_path / "truth" / str(case), reference)
        for label in range(1, labels + 1):
            put(tmp_path / "entry" / form.format(case=case, label=label), (reference == label) * np.float32(0.75))
    if labels > 1:
        put(tmp_path / "entry" / form.format(case=5, label=1), np.zeros(SHAPE, np.float32))
    settings = {"probabilities": "alone", "metrics": ["dice"]}
    assert scores(tmp_path / "entry", tmp_path / "truth", settings=settings)["Dice"] == 1


@pytest.mark.parametrize(
    ("name", "is_refused"),
    [("{}_prob_0", True), ("{}/softmax_2", True), ("{}_prob_fold0", False), ("{}_0000_prob", False)],
)
def test_a_lone_maps_number_must_be_the_labels(tmp_path, name, is_refused):
    maps, chances, labels = drawn(0)
    spec = {"label_space": {1: "liver"}, "probabilities": "alone"}
    folders = write(tmp_path, [(maps.clip(max=1), chances, labels)] * 2, names=("", name, ""), **spec)
    if is_refused:
        with pytest.raises(SubmissionError, match="something else than the task's label"):
            scores(*folders)
    else:
        assert scores(*folders)["Dice"] > 0


def test_maps_that_are_numbered_from_the_background_are_refused(tmp_path):
    case = drawn(0)
    entry, truth = write(tmp_path, [case], names=("", "", ""), probabilities="alone")
    for label, chances in enumerate(case[1]):
        put(entry / f"c0/softmax_{label}", chances)
    assert scores(entry, truth)["Dice"] > 0.5
    for label in (2, 1, 0):
        (entry / f"c0/softmax_{label}.nii.gz").rename(entry / f"c0/softmax_{label + 1}.nii.gz")
    with pytest.raises(SubmissionError, match=r"softmax_3.*something else than the task's label"):
        scores(entry, truth)


def test_nnunets_label_map_does_not_stand_in_for_its_probabilities(tmp_path):
    maps, chances, labels = drawn(0)
    spec = {"label_space": {1: "liver"}, "probabilities": "alone"}
    entry, truth = write(tmp_path, [(maps.clip(max=1), chances, labels.clip(max=1))], names=("{}", "", ""), **spec)
    np.savez(entry / "c0.npz", probabilities=chances)
    scanjudge.init(truth, workers=1)
    with pytest.raises(SubmissionError, match="npz file, which is not read"):
        scores(entry, truth)
    with pytest.raises(SubmissionError, match="npz file, which is not read"):
        scanjudge.check(entry, manifest=truth / "participants/manifest.json", workers=1)


@pytest.mark.parametrize("raters", [("expert1", "expert2", "novice1"), ("ann", "anna", "mary_jo"), ("1", "2", "10")])
def test_raters_may_have_ordinary_names(tmp_path, raters):
    maps, _, labels = drawn(0)
    for rater, voxels in zip(raters, maps, strict=True):
        put(tmp_path / "truth" / f"c1/annotation_{rater}", voxels)
    put(tmp_path / "entry" / "c1", labels)
    found = scores(tmp_path / "entry", tmp_path / "truth", layout="{case}/annotation_{rater}", metric="rater_dice")
    assert found["RaterDice_1"] == pytest.approx(np.mean([dice(voxels == 1, labels == 1) for voxels in maps]))


@pytest.mark.parametrize(("of_label", "of_background"), [("_prob_1", "_prob_0"), ("/prob_liver", "/prob_background")])
def test_the_backgrounds_map_is_never_the_one_labels(tmp_path, of_label, of_background):
    mask = np.pad(np.ones((3, 3, 3), np.uint8), 2)
    put(tmp_path / "truth/c1", mask)
    put(tmp_path / f"entry/c1{of_label}", mask * np.float32(0.75))
    put(tmp_path / f"entry/c1{of_background}", 1 - mask * np.float32(0.75))
    put(tmp_path / "other/c1/background", 1 - mask * np.float32(0.75))
    settings = {"label_space": {1: "liver"}, "probabilities": "alone", "metrics": ["dice"]}
    assert scores(tmp_path / "entry", tmp_path / "truth", settings=settings)["Dice"] == 1
    with pytest.raises(SubmissionError, match="something else than the task's label"):
        scores(tmp_path / "other", tmp_path / "truth", settings=settings)
