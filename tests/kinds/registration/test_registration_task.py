"""The registration kind from files to scores: lists of pairs, units, refusals, and pairs that share an image."""

import json
import math

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from distributed import Client, LocalCluster

import challenge_fixtures
import challenge_layouts
import scanjudge
from scanjudge.core.errors import ChallengeError, SubmissionError
from scanjudge.kinds.registration.naming import Images, case_names, linked_cases
from scanjudge.organiser.init import init
from support import golden, read_json, save

SHAPE, SPACING = (12, 10, 9), (2.0, 1.0, 3.0)
AFFINE = np.diag([*SPACING, 1])
DIAGONAL = math.hypot(*np.multiply(SHAPE, SPACING))
UNITS = "field_units: voxels\nlandmark_units: voxels\n"


def shift(*vector):
    return np.broadcast_to(np.float32(vector), (*SHAPE, 3)).copy()


def write_images(truth, offsets, pairs, spec=UNITS):
    """Each image has a cube of 4 voxels a side and two landmarks, moved along i by its offset."""
    (truth / "landmarks").mkdir(parents=True)
    for name, offset in offsets.items():
        labels = np.zeros(SHAPE, np.uint8)
        labels[2 + offset : 6 + offset, 3:7, 2:6] = 1
        save(truth / f"labels/{name}.nii.gz", labels, AFFINE)
        (truth / f"landmarks/{name}.csv").write_text(f"{3 + offset},4,5\n{4.5 + offset},2,3\n")
    (truth / "pairs.csv").write_text("fixed,moving\n" + "".join(f"{fixed},{moving}\n" for fixed, moving in pairs))
    (truth / "eval_spec.yaml").write_text(spec)


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path / "truth", {"a": 0, "b": 2}, ["ab", "ba"])
    save_field(tmp_path, "a_b", shift(2, 0, 0))
    save_field(tmp_path, "b_a", shift(0, 0, 0))
    return tmp_path


def save_field(root, case, field, intent="none"):
    image = nib.Nifti1Image(field, AFFINE)
    image.header.set_intent(intent)
    (root / "entry").mkdir(exist_ok=True)
    image.to_filename(root / f"entry/{case}.nii.gz")


def score(root, entry="entry", **options):
    (task,) = scanjudge.evaluate(root / entry, root / "truth", workers=1, **options).tasks.values()
    return task


def test_a_folder_with_pairs_csv_is_recognised_and_scored(root):
    task = score(root, output=root / "output", report=True)
    assert task.kind == "registration"
    # One pair is undone. The other stays 2 voxels of 2 mm apart, so that half of its cube overlaps.
    assert task.scores == pytest.approx({"TRE": 2, "Dice": 0.75, "HD95": 2, "SDlogJ": 0})
    assert task.cases.view()["b_a"]["dice_1"] == 0.5
    page = (root / "output/report.html").read_text()
    assert all(text in page for text in ("landmark 1: 4 mm off", "label 1", "Folded voxels: 0"))


def test_a_papers_table_names_the_units(root):
    result = scanjudge.evaluate(root / "entry", root / "truth", settings={"hd95_unit": "voxels"}, workers=1)
    scanjudge.rank({"a": result}, ["TRE", "HD95"], output=root / "board")
    assert "| TRE (mm) ↓ | HD95 (voxels) ↓ |" in (root / "board/table.md").read_text()


def test_indices_refer_to_the_image_and_its_labels_must_fit_it(root):
    before = score(root).scores
    for name in "ab":
        save(root / f"truth/images/{name}.nii.gz", np.ones(SHAPE, np.int16), AFFINE)
    flipped = nib.load(root / "truth/labels/a.nii.gz").slicer[::-1]
    flipped.to_filename(root / "truth/labels/a.nii.gz")
    assert score(root).scores == before
    save(root / "truth/labels/a.nii.gz", np.ones(SHAPE, np.uint8), np.eye(4))
    with pytest.raises(ChallengeError, match="spacing differs"):
        score(root)


def test_init_changes_no_score(root):
    before = score(root).scores
    assert any("an all-zero submission would score TRE 4" in each for each in init(root / "truth", workers=1).warnings)
    assert "kind: registration" in (root / "truth/task.yaml").read_text()
    assert score(root).scores == before
    assert scanjudge.check(root / "entry", root / "truth", workers=1) == {"truth": 2}


def test_a_list_may_give_names_and_paths(root):
    before = score(root).scores
    (root / "truth/labels").rename(root / "truth/seg")
    rows = [
        "Case;Fixed image;Moving image;Fixed labels;Moving labels",
        "x;a;b;seg/a.nii.gz;seg\\b",
        "y;b;a;seg/b;seg/a",
    ]
    (root / "truth/pairs.csv").write_text("\n".join(rows))
    (root / "entry/a_b.nii.gz").rename(root / "entry/x.nii.gz")
    (root / "entry/b_a.nii.gz").rename(root / "entry/y.nii.gz")
    assert score(root).scores == before


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("ending", ["npz", "npy", "nii"])
def test_an_array_may_have_its_components_last_or_first(root, ending, first):
    before, field = score(root).scores, shift(2, 0, 0).astype(np.float64)
    (root / "entry/a_b.nii.gz").unlink()
    write = {"npz": np.savez, "npy": np.save, "nii": lambda path, array: nib.Nifti1Image(array, None).to_filename(path)}
    write[ending](root / f"entry/a_b.{ending}", np.moveaxis(field, -1, 0) if first else field)
    assert score(root).scores == before


@pytest.mark.parametrize("units", ["mm", "by_file"])
def test_millimetres_are_along_lps_axes(root, units):
    before = score(root).scores
    (root / "truth/eval_spec.yaml").write_text(f"field_units: {units}\nlandmark_units: voxels")
    save_field(root, "a_b", shift(-4, 0, 0)[:, :, :, None], "vector" if units == "by_file" else "none")
    assert score(root).scores == before


def test_a_lost_label_costs_the_diagonal_and_a_missing_pair_no_less(root):
    save_field(root, "b_a", shift(500, 0, 0))
    lost = score(root, on_missing="worst")
    assert lost.cases.view()["b_a"] == pytest.approx(
        {"tre": DIAGONAL, "dice": 0, "dice_1": 0, "hd95": DIAGONAL, "hd95_1": DIAGONAL, "sdlogj": 0}
    )
    (root / "entry/b_a.nii.gz").unlink()
    missing = score(root, on_missing="worst").scores
    assert missing == pytest.approx(lost.scores | {"SDlogJ": math.log(1e9) / 2, "FailedCases": 1})


@pytest.mark.parametrize(
    ("field", "intent", "message"),
    [
        (shift(0, np.nan, 0), "none", "NaN or infinite"),
        (shift(0, 1e30, 0), "none", "far outside any image"),
        (shift(0, 0, 0), 2006, "do not follow ITK's convention"),
        (shift(0, 0, 0)[1:], "none", "found 11x10x9x3; expected 12x10x9x3"),
        (shift(0, 0, 0)[..., 0], "none", "does not have a vector for each voxel"),
        (shift(0, 0, 0)[:, :, :, None], "vector", "the task takes voxels"),
    ],
)
def test_a_faulty_field_is_refused(root, field, intent, message):
    save_field(root, "a_b", field, intent)
    with pytest.raises(SubmissionError, match=message):
        score(root)


def test_two_fields_of_one_pair_are_refused(root):
    np.savez(root / "entry/a_b.npz", shift(0, 0, 0))
    with pytest.raises(SubmissionError, match="duplicate files"):
        score(root)


def test_units_are_never_guessed(root):
    (root / "truth/eval_spec.yaml").write_text("landmark_units: voxels")
    with pytest.raises(SubmissionError, match="Set `field_units`"):
        score(root)
    (root / "truth/eval_spec.yaml").write_text("field_units: voxels")
    with pytest.raises(ChallengeError, match="Set `landmark_units`"):
        score(root)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pairs.csv", "fixed,moving\na,b\na,b", "listed twice"),
        ("pairs.csv", "fixed,moving\na,c", "has no labels"),
        ("landmarks/a.csv", "1,2,3", "differ in length"),
        ("landmarks/a.csv", "NaN,2,3\n1,2,3\n1,2,3", "neither a header nor numbers"),
        ("landmarks/a.csv", "z,y,x\n1,2,3\n1,2,3", "axes in another order"),
        ("landmarks/a.csv", "0,1,2,3\n1,1,2,3", "another number of columns"),
        ("landmarks/a.csv", "x_mm,y_mm,z_mm\n1,2,3\n1,2,3", "contradicts `landmark_units: voxels`"),
        ("landmarks/a.csv", "R,A,S\n1,2,3\n1,2,3", "contradicts `landmark_units: voxels`"),
        ("landmarks/a.csv", "-40,2,3\n-41,2,3", "lie outside their image"),
        ("eval_spec.yaml", UNITS + "labels: [7]", "there is no Dice"),
        ("eval_spec.yaml", UNITS + "jacobian_region: fixed_mask", "lacks its fixed mask"),
        ("x_evaluation_config.json", '{"eval_pairs": [{"fixed": "a", "moving": "b"}]}', "Several files list pairs"),
    ],
)
def test_a_faulty_ground_truth_is_named(root, name, content, message):
    (root / "truth" / name).write_text(content)
    with pytest.raises(ChallengeError, match=message):
        score(root)


def test_a_further_column_of_landmarks_is_named(root):
    (root / "truth/landmarks/a.csv").write_text("name,x,y,z,visible\nA,1,2,3,1\nB,1,2,3,0")
    with pytest.raises(ChallengeError, match="another number of columns") as raised:
        score(root)
    assert raised.value.finding.detail == "visible"


@pytest.mark.parametrize(
    ("fixed", "moving", "message"),
    [
        ("name,x,y,z\nA,3,4,5\nB,4.5,2,3", "5,4,5\n6.5,2,3", None),
        (",x,y,z\n0,3,4,5\n1,4.5,2,3", '"x","y","z"\n"1",5,4,5\n"2",6.5,2,3', None),
        ("X;Y;Z;Landmark ID\n3;4;5;a\n4,5;2;3;b", ",label,x,y,z\n7,A,5,4,5\n8,B,6.5,2,3", None),
        ("name,x,y,z\nA,3,4,5\nB,4.5,2,3", "label,x,y,z\nB,6.5,2,3\nA,5,4,5", "different names in one row"),
        (",x,y,z\n0,3,4,5\n1,4.5,2,3", ",x,y,z\n0,5,4,5\n2,6.5,2,3", "different names in one row"),
        ("id,z,y,x\n1,5,4,3\n2,3,2,4.5", "5,4,5\n6.5,2,3", "axes in another order"),
        ("id,x_mm,y_mm,z_mm\n1,3,4,5\n2,4.5,2,3", "5,4,5\n6.5,2,3", "contradicts"),
        ("name,x,y,z\nA,3,4,5\nB,,,", "5,4,5\n6.5,2,3", "empty or no number"),
    ],
)
def test_landmarks_may_have_names_that_agree(root, fixed, moving, message):
    (root / "truth/landmarks/a.csv").write_text(fixed)
    (root / "truth/landmarks/b.csv").write_text(moving)
    if message:
        with pytest.raises(ChallengeError, match=message):
            score(root)
    else:
        assert score(root).scores["TRE"] == 2


@pytest.mark.parametrize(
    ("units", "row", "is_stand_in"),
    [
        ("voxels", "-1,-1,-1", True),
        ("voxels", "-999,-999,-999", True),
        ("voxels_from_1", "0,0,0", True),
        ("ras_mm", "-1,-1,-1", True),
        ("voxels", "0,0,0", False),
        ("voxels", "-1,4,4", False),
        ("ras_mm", "4,4,4", False),
    ],
)
def test_a_stand_in_for_a_landmark_is_not_scored(root, units, row, is_stand_in):
    (root / "truth/eval_spec.yaml").write_text(f"field_units: voxels\nlandmark_units: {units}")
    for path in (root / "truth/landmarks").iterdir():
        path.write_text(f"{path.read_text() * 2}{row}\n")
    if is_stand_in:
        with pytest.raises(ChallengeError, match="was not placed"):
            score(root)
    else:
        assert score(root).scores["TRE"] > 0


def test_the_header_of_pandas_is_no_landmark(root):
    for path in (root / "truth/landmarks").iterdir():
        path.write_text("0,1,2\n" + path.read_text())
    with pytest.raises(ChallengeError, match="the header that pandas writes"):
        score(root)


def test_some_pairs_can_be_chosen(root):
    (root / "entry/a_b.nii.gz").unlink()
    assert score(root, cases="submitted").scores["TRE"] == 4


def test_dask_changes_no_score_and_the_cache_sees_a_changed_moving_image(root):
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "local_directory": str(root)}
    with LocalCluster(host="127.0.0.1", protocol="tcp://", **options) as cluster, Client(cluster) as client:
        on_dask = scanjudge.evaluate(root / "entry", root / "truth", scheduler=client, cache=root / "cache")
    assert on_dask.scores == score(root).scores
    (root / "truth/landmarks/b.csv").write_text("3,4,5\n4.5,2,3\n")
    assert score(root, cache=root / "cache").cases.view()["b_a"]["tre"] == 0


def test_a_jobs_two_inputs_name_its_pair(root):
    jobs = []
    for fixed, moving in ("ab", "ba"):
        folder = root / f"jobs/{fixed}/output/images/field"
        folder.mkdir(parents=True)
        (folder / "any.nii.gz").write_bytes((root / f"entry/{fixed}_{moving}.nii.gz").read_bytes())
        sockets = {"moving-image": moving, "fixed-image": fixed}
        inputs = [{"socket": {"slug": slug}, "image": {"name": f"{name}.mha"}} for slug, name in sockets.items()]
        jobs.append({"pk": fixed, "inputs": inputs, "outputs": [{"socket": {"relative_path": "images/field"}}]})
    (root / "jobs/predictions.json").write_text(json.dumps(jobs))
    assert score(root, "jobs", platform="grand-challenge-algorithm").scores == score(root).scores

    (root / "jobs/predictions.json").write_text(json.dumps(jobs).replace("fixed", "ct").replace("moving", "mr"))
    with pytest.raises(SubmissionError, match="inputs fit several pairs"):
        score(root, "jobs", platform="grand-challenge-algorithm", on_missing="worst")


@pytest.mark.parametrize(
    ("pairs", "sets"),
    [
        (["ab", "cd"], None),
        (["ta", "tb", "tc"], None),
        (["ab", "ba"], 1),
        (["ab", "cd", "bc", "ef"], 2),
        ([("T_0001_0000", "T_0001_0001"), ("T_0001_0002", "T_0001_0003"), ("T_0002_0000", "T_0002_0001")], 2),
    ],
)
def test_shared_images_link_pairs_but_an_atlas_does_not(pairs, sets):
    linked = linked_cases({str(n): Images(*pair) for n, pair in enumerate(pairs)})
    assert (len(set(linked.values())) or None) == sets


def test_both_directions_of_a_pair_are_drawn_together(tmp_path):
    pairs = [pair for n in range(3) for pair in ((f"a{n}", f"b{n}"), (f"b{n}", f"a{n}"))]
    write_images(tmp_path / "truth", {fixed: n % 4 for n, (fixed, _) in enumerate(pairs)}, pairs)
    for fixed, moving in pairs:
        save_field(tmp_path, f"{fixed}_{moving}", shift(0, 0, 0))
    assert score(tmp_path).patients == {f"{f}_{m}": f"a{f[1]}_b{f[1]}" for f, m in pairs}


def test_a_short_name_that_two_pairs_would_share_is_not_used():
    pairs = [Images("T_0001_0000", "T_0001_0001"), Images("T_0001_0000", "T_0001_0002")]
    assert case_names(pairs) == ["disp_0001_0001", "disp_0001_0000_0001_0002"]
    pairs = [Images("T_0001_0000", "T_0002_0000"), Images("T_0001_0001", "T_0002_0001")]
    assert case_names(pairs) == ["disp_0001_0000_0002_0000", "disp_0001_0001_0002_0001"]


@pytest.fixture
def learn2reg(tmp_path):
    challenge_layouts.learn2reg(challenge_fixtures.registration(0), tmp_path / "truth", tmp_path / "entry")
    return tmp_path


def test_another_pairs_field_never_stands_in(learn2reg):
    (learn2reg / "entry/disp_0001_0001.nii.gz").rename(learn2reg / "entry/disp_0001_0000.nii.gz")
    with pytest.raises(SubmissionError, match="disp_0001_0001: prediction is missing"):
        score(learn2reg)


def test_init_takes_learn2regs_folder_for_a_registration(learn2reg):
    before, done = score(learn2reg), init(learn2reg / "truth", workers=1)
    assert any("give --benchmark learn2reg" in warning for warning in done.warnings)
    assert not (learn2reg / "truth/manifest_test.json").exists()
    assert (before.kind, before.scores) == ("registration", score(learn2reg).scores)
    assert before.cases.view()["disp_0000_0000"]["sdlogj"] == 0


def test_learn2regs_masks_long_names_and_single_values(learn2reg):
    config = learn2reg / "truth/Toy_evaluation_config.json"
    config.write_text(json.dumps(read_json(config) | {"masked_evaluation": True}))
    (learn2reg / "entry/disp_0001_0001.nii.gz").rename(learn2reg / "entry/disp_0001_0000_0001_0001.nii.gz")
    task, official = score(learn2reg, benchmark="learn2reg"), golden("challenges")["learn2reg"]["values"]
    assert task.scores["SDlogJ"] == pytest.approx(official["sdlogj_masked"]["mean"], abs=1e-9)
    for metric in ("tre", "dice", "hd95"):
        for values, case in zip(task.extras["itemised"][metric].values(), official["cases"], strict=True):
            assert values == pytest.approx([value for value in case[metric]["detailed"] if value is not None], abs=1e-7)


def test_lumirs_two_lists_each_have_their_metrics(tmp_path):
    challenge_layouts.lumir(challenge_fixtures.registration(0), tmp_path / "truth", tmp_path / "entry")
    path = tmp_path / "truth/Toy_evaluation_config.json"
    config = read_json(path)
    pairs, (ndv, tre, *of_labels) = config["eval_pairs"], config["evaluation_methods"]
    path.write_text(json.dumps({"eval_pairs": pairs[:3], "evaluation_methods": [ndv, tre]}))
    other = {"eval_pairs": pairs[2:], "evaluation_methods": [ndv, *of_labels]}
    path.with_name("Seg_evaluation_config.json").write_text(json.dumps(other))
    scores, cases = score(tmp_path, benchmark="lumir24").scores, golden("challenges")["lumir"]["values"]["cases"]
    assert scores["TRE"] == pytest.approx(np.mean([case["tre_voxels"] for case in cases[:3]]))
    assert scores["Dice"] == pytest.approx(np.mean([case["dice"] for case in cases[2:]]))

    nib.Nifti1Image(np.full((26, 24, 22, 3), 99, np.float32), None).to_filename(
        tmp_path / "entry/disp_0000_0000.nii.gz"
    )
    assert score(tmp_path, benchmark="lumir24").cases.view()["disp_0000_0000"]["tre"] == math.hypot(26, 24, 22)


def write_blobs(root, labels=(1, 2)):
    """Single voxels. The field that triples each index along i leads from a's to within a voxel of b's."""
    for name, places in (("a", (1, 3)), ("b", (4, 10))):
        blobs = np.zeros(SHAPE, np.uint8)
        blobs[places, 4, 5] = labels
        (root / f"truth/landmarks/{name}.csv").unlink()
        save(root / f"truth/landmarks/{name}.nii.gz", blobs, AFFINE)
    save_field(root, "a_b", shift(2, 0, 0) * np.arange(SHAPE[0], dtype=np.float32)[:, None, None, None])


def test_a_small_blob_is_a_point_that_no_warp_loses(root):
    write_blobs(root)
    assert score(root).cases.view()["a_b"]["tre"] == 2
    assert score(root, settings={"blobs": "warped"}).cases.view()["a_b"]["tre"] == pytest.approx(DIAGONAL)


def test_a_binary_mask_of_landmarks_is_refused(root):
    write_blobs(root, labels=(1, 1))
    with pytest.raises(ChallengeError, match="several blobs under one label"):
        score(root)


@pytest.mark.parametrize(
    ("fixed", "moving", "are_paired"),
    [
        ("3,4,5\n,,\n4.5,2,3\n", "x,y,z\n5,4,5\n,,\n6.5,2,3\n", True),
        ("3,4,5\n\n4.5,2,3\n", "5,4,5\n6.5,2,3\n\n\n", True),
        ("3,4,5\n4.5,2,3\n,,\n", "5,4,5\n6.5,2,3\n,,\n,,\n", True),
        ("3,4,5\n,,\n4.5,2,3\n", ",,\n5,4,5\n6.5,2,3\n", False),
        ("x,y,z\n,,\n3,4,5\n4.5,2,3\n", "x,y,z\n5,4,5\n6.5,2,3\n,,\n", False),
    ],
)
def test_empty_rows_never_shift_the_landmarks(root, fixed, moving, are_paired):
    (root / "truth/landmarks/a.csv").write_text(fixed)
    (root / "truth/landmarks/b.csv").write_text(moving)
    if are_paired:
        assert score(root).scores["TRE"] == 2
    else:
        with pytest.raises(ChallengeError, match="empty rows in different places"):
            score(root)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("coordX,coordY,coordZ", None),
        ("# X [px],Y [px],Z [px]", None),
        ("Landmarks of patient a", None),
        ("x,y,z\npx,px,px", None),
        ("z,y,x\npx,px,px", "axes in another order"),
        ("coordZ,coordY,coordX", "axes in another order"),
        ("slice,row,column", "does not tell its axes"),
        ("axis-0,axis-1,axis-2", "does not tell its axes"),
    ],
)
def test_a_header_of_landmarks_must_tell_the_axes(root, header, message):
    table = root / "truth/landmarks/a.csv"
    table.write_text(f"{header}\n{table.read_text()}")
    if message:
        with pytest.raises(ChallengeError, match=message):
            score(root)
    else:
        assert score(root).scores["TRE"] == 2


@pytest.mark.parametrize(
    ("rows", "spec", "message"),
    [
        ("source,target\na,b", UNITS, "columns `fixed` and `moving`"),
        ("fixed,moving,fixed_points\na,b,a.csv", "", "unknown column"),
        ("fixed,moving\na,", "", "lacks its case or one of its images"),
    ],
)
def test_a_faulty_list_does_not_make_it_a_segmentation(root, rows, spec, message):
    (root / "truth/pairs.csv").write_text(rows)
    (root / "truth/eval_spec.yaml").write_text(spec)
    with pytest.raises(ChallengeError, match=message):
        score(root)


def test_what_goes_unscored_is_named(root):
    write_images(root / "more/truth", {"a": 0, "b": 2, "c": 1}, ["ab", "ac"])
    save(root / "more/truth/labels/c.nii.gz", np.full(SHAPE, 7, np.uint8), AFFINE)
    for path in (root / "more/truth/landmarks").iterdir():
        path.rename(path.with_suffix(".fcsv"))
    for case in ("a_b", "a_c"):
        save_field(root / "more", case, shift(2, 0, 0))
    task = score(root / "more")
    assert task.scores == {"Dice": 1, "HD95": 0, "SDlogJ": 0}
    notices = " ".join(map(str, task.notices))
    assert "the task scores no landmarks" in notices
    assert "1 pair with no scored label in both images" in notices


def test_an_array_that_simpleitk_reversed_is_refused(tmp_path):
    (tmp_path / "entry").mkdir()
    write_images(tmp_path / "truth", {"a": 0, "b": 2}, ["ab"])
    for path in (tmp_path / "truth/labels").iterdir():
        nib.load(path).slicer[:9, :9].to_filename(path)
    field = shift(2, 0, 0)[:9, :9]
    sitk.WriteImage(sitk.GetImageFromArray(field.T, isVector=False), tmp_path / "entry/a_b.mha")
    assert score(tmp_path).scores["Dice"] == 1
    sitk.WriteImage(sitk.GetImageFromArray(field, isVector=False), tmp_path / "entry/a_b.mha")
    with pytest.raises(SubmissionError, match="axes may be reversed"):
        score(tmp_path)


def test_a_warp_of_freesurfer_is_refused(root):
    (root / "entry/a_b.nii.gz").unlink()
    nib.MGHImage(shift(2, 0, 0), AFFINE).to_filename(root / "entry/a_b.mgz")
    with pytest.raises(SubmissionError, match="FreeSurfer's warps"):
        score(root)
