"""Ground truth as organisers keep it: layouts, side folders, unread formats, case lists, and what the values are."""

import json

import nrrd
import numpy as np
import pytest
from PIL import Image

import scanjudge
from image_writers import write, write_dicom
from scanjudge import ChallengeError, Limits
from scanjudge.engine.load import kind_name, load_task, task_folders
from support import GLIOMA, TOY_AFFINE, nifti, toy_pair, write_task

REFERENCE = toy_pair()[0]


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(nifti(REFERENCE).to_bytes())
    return root


def found(root, **options):
    """Task -> case -> its reference's name."""
    folders = task_folders(root, **options)
    return {folder.id: {case: file.name for case, file in folder.references.items()} for folder in folders}


@pytest.mark.parametrize(
    ("label", "others"),
    [
        ("{}/segmentation.nii.gz", ["{}/imaging.nii.gz", "{}/instances/kidney_1.nii.gz"]),
        ("{}/Mask.mha", ["{}/ct.mha"]),
        ("{0}/{0}_seg.nii", ["{0}/{0}_t1.nii", "{0}/{0}_flair.nii"]),
        ("{0}/{0}.nii", []),
        ("{}.nii", ["roi/{}.nii", "images/{}.nii", "training/other_{}.nii", "participants/example_{}.nii"]),
        ("masks/{}.nii", ["Images/{}_0000.nii", "roi/{}.nii"]),
        ("{}/label.nii", ["roi/{}/label.nii", "training/label.nii"]),
        ("images/{}.nii", ["training/other_{}.nii"]),
    ],
)
def test_one_task_is_found(label, others, tmp_path):
    root = tree(tmp_path / "gt", *(name.format(case) for name in (label, *others) for case in ("c1", "c2")))
    assert found(root) == {"gt": {case: label.format(case) for case in ("c1", "c2")}}


def test_side_folders_beside_several_tasks(tmp_path):
    tree(tmp_path, "a/c1.nii", "b/c2.nii", "images/c1.nii", "participants/c1.nii")
    assert list(found(tmp_path)) == ["a", "b"]
    with pytest.raises(ChallengeError, match="roi/ lies beside the tasks' folders"):
        found(tree(tmp_path, "roi/c1.nii"))


def test_case_folders_that_differ_are_named(tmp_path):
    (folder,) = task_folders(tree(tmp_path, "c1/seg.nii", "c2/final.nii"), reveal=True)
    assert "left out: no label map in the case's folder (c2)" in str(folder.unlisted()[0])
    with pytest.raises(ChallengeError, match="mask, seg: the cases' folders have label maps under several names"):
        found(tree(tmp_path, "c3/mask.nii"))


@pytest.mark.parametrize("layout", ["*/{case}_rater1", r".\scans\{case}, raters/{case}_rater1.nii.gz"])
def test_a_layout_given_as_text(layout, toy):
    truth, submission = toy
    (truth / "c1.nii.gz").unlink()
    tree(truth, "raters/c1_rater1.nii", "raters/c1_rater2.nii", "scans/c1.nii")
    assert scanjudge.evaluate(tree(submission, "c1.nii"), truth, layout=layout).scores["Dice"] == 1
    write_task(truth, "segmentation", {"layout": layout}, **GLIOMA)
    assert scanjudge.evaluate(submission, truth).scores["Dice"] == 1


def test_every_case_needs_its_region_of_interest(tmp_path):
    (folder,) = task_folders(tree(tmp_path, "c1.nii", "c2.nii", "roi/c1_mask.nii"))
    with pytest.raises(ChallengeError, match="c2: a region of interest is missing"):
        folder.files_at("roi/{case}", "", ["c1", "c2"])
    (folder,) = task_folders(tree(tmp_path, "roi/c2.mha"))
    assert [file.name for file in folder.files_at("roi/{case}", "", ["c1", "c2"]).values()] == [
        "roi/c1_mask.nii",
        "roi/c2.mha",
    ]


@pytest.mark.parametrize(
    "names", [("c1.nii", "c2.mnc"), ("c1.nii", "c2.img"), ("c1.png", "c2.jpg"), ("c1.nii", "c2.dcm")]
)
def test_a_reference_that_cannot_be_read_is_not_dropped(names, tmp_path):
    with pytest.raises(ChallengeError, match=f"{names[1]}: a reference is in a format that cannot be read"):
        found(tree(tmp_path, *names))
    (tmp_path / names[0]).unlink()
    with pytest.raises(ChallengeError, match=f"no cases that can be read: convert its {names[1][2:]} files"):
        found(tmp_path)


def test_unread_files_that_are_no_references(tmp_path):
    write(tree(tmp_path / "a", "c1.nii", "figure.jpg") / "c2", "mhd", REFERENCE, TOY_AFFINE)
    tree(tmp_path / "b", "c1_mask.png", "c1.jpg")
    assert found(tmp_path) == {"a": {"c1": "c1.nii", "c2": "c2.mhd"}, "b": {"c1_mask": "c1_mask.png"}}
    (notice,) = task_folders(tmp_path, reveal=True)[0].unlisted()
    assert "cannot be read (figure.jpg)" in str(notice)


@pytest.mark.parametrize(("inside", "task"), [("", "gt"), ("chest/", "chest")])
def test_dicom_folders_are_ct_references(inside, task, tmp_path):
    hounsfield = np.where(REFERENCE, 40, -1000).astype(np.int16)
    for case, ending in (("1.2.840.5", ""), ("c2", ".dcm")):
        write_dicom(tmp_path / "gt" / inside / case, hounsfield, TOY_AFFINE, ending)
    assert found(tmp_path / "gt") == {task: {case: case for case in ("1.2.840.5", "c2")}}
    (folder,) = task_folders(tmp_path / "gt")
    assert (kind_name(folder), folder.unlisted()) == ("ct_generation", [])


def test_a_mounted_case_list_wins_over_the_images_but_not_over_a_bundles(tmp_path):
    baked = tree(write_task(tmp_path / "baked", "segmentation", {"id": "t"}, **GLIOMA), "c1.nii")
    mounted = tree(tmp_path / "mounted", "c1.nii", "c2.nii", "c3.nii")
    for folder, cases in ((baked, ["c1"]), (mounted, ["c1", "c2", "c3"])):
        (folder / "manifest_test.json").write_text(json.dumps({"test": cases}))
    assert list(found(mounted, baked=baked)["t"]) == ["c1", "c2", "c3"]
    assert list(found(mounted, bundle=baked)["t"]) == ["c1"]


def test_a_raised_limit_on_voxels_holds_for_references_too(toy):
    truth, submission = toy
    (truth / "c1.nii.gz").unlink()
    header = bytearray(nifti(REFERENCE).to_bytes()[:352])
    header[42:48] = np.int16([1025, 1024, 1024]).tobytes()
    for folder in toy:
        with (folder / "c1.nii").open("wb") as file:
            file.write(header)
            file.seek(1025 * 1024 * 1024 - 2, 1)  # the zeros take no room on disk
            file.write(b"\3\3" if folder == truth else b"\0\3")
    with pytest.raises(ChallengeError, match="more voxels than the limit"):
        scanjudge.evaluate(submission, truth)
    scores = scanjudge.evaluate(submission, truth, limits=Limits(max_voxels=1 << 31)).scores
    assert (scores["Dice"], scores["HD95"]) == pytest.approx((2 / 3, 0.95 * 0.5))


def test_spacing_mm_on_volumes_is_said_once(toy):
    write_task(tree(toy[0], "c2.nii"), "segmentation", **GLIOMA, spacing_mm=[1, 1, 1])
    (notice,) = scanjudge.evaluate(tree(toy[1], "c1.nii", "c2.nii"), toy[0]).notices
    assert notice.startswith("spacing_mm is ignored")


def test_a_references_segment_names_are_checked_too(tmp_path):
    write_task(tmp_path, "segmentation", **GLIOMA)
    nrrd.write(str(tmp_path / "c1.seg.nrrd"), REFERENCE, {"Segment0_Name": "Necrotic core", "Segment0_LabelValue": "2"})
    with pytest.raises(ChallengeError, match="a segment's name and value disagree"):
        load_task(*task_folders(tmp_path))


def squares(folder, counts, side=lambda label: 3):
    for case, count in enumerate(counts):
        picture = np.zeros((64 * 8, 64 * 8), np.uint16)
        for label in range(1, count + 1):
            row, column = (64 * at for at in divmod(label - 1, 8))
            picture[row : row + side(label), column : column + side(label)] = label
        Image.fromarray(picture).save(folder / f"c{case}.png")
    return task_folders(folder)[0]


@pytest.mark.parametrize("counts", [[40], [3, 9, 5, 6]])
def test_ids_of_objects_are_not_inferred_to_be_classes(counts, tmp_path):
    with pytest.raises(ChallengeError, match="look like the ids of objects"):
        load_task(squares(tmp_path, counts))


@pytest.mark.parametrize(
    ("counts", "side"), [([60], lambda label: label), ([40] * 3, lambda _: 3), ([32], lambda _: 3)]
)
def test_organs_parcels_and_teeth_are(counts, side, tmp_path):
    assert len(load_task(squares(tmp_path, counts, side)).rules.reader.label_space) == counts[0] + 1
