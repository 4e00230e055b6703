"""Submissions as people send them: packaging, names, missing cases and limits."""

import gc
import io
import os
import stat
import struct
import tempfile
import zipfile
import zlib

import inflate64
import numpy as np
import pytest

import scanjudge
from scanjudge import Limits, SubmissionError
from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Content, Rules
from scanjudge.kinds.ct_generation.inputs import CtVolume, Unpaired
from scanjudge.submission.discover import discover
from scanjudge.submission.validation import validate_headers, wanted_by
from support import GLIOMA, nifti, save, toy_pair, write_task

REFERENCE, PREDICTION = toy_pair()
GOOD, PERFECT = nifti(PREDICTION).to_bytes(), nifti(REFERENCE).to_bytes()
DICE = 2 * 224 / 808


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


def write_loose(folder, members):
    for name, data in members:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@pytest.fixture(params=["loose", "zip"])
def send(request, toy):
    def score(*members, **options):
        write_zip(toy[1] / "s.zip", members) if request.param == "zip" else write_loose(toy[1], members)
        return scanjudge.evaluate(toy[1], toy[0], **options)

    return score


def test_litter_wrapper_folders_and_notes_change_nothing(send):
    litter = [
        "__MACOSX/run/._c1.nii",
        "run/._c1.nii",
        ".DS_Store",
        "Thumbs.db",
        "desktop.ini",
        "inputs.json",
        "README.txt",
    ]
    result = send(("run/deep/c1.nii", GOOD), *((name, b"x") for name in litter))
    assert result.scores["Dice_WT"] == DICE
    assert result.notices == []


@pytest.mark.parametrize("name", ["run\\c1.nii", "c1.NII.GZ", "c1.mha.nii", "c1 .nii"])
def test_names(name, send):
    assert send((name, GOOD)).scores["Dice_WT"] == DICE


@pytest.mark.parametrize(
    "name", ["c1_seg.nii", "c1-Label.nii", "c1_0000.nii", "c1_0000_pred.nii", "c1/segmentation.nii", "C1/output.nii"]
)
def test_tools_endings_and_case_folders_match_with_a_notice(name, send):
    result = send((name, GOOD))
    assert result.scores["Dice_WT"] == DICE
    assert result.notices[0].startswith(f"{name}: matched to a case by")


def test_the_references_own_ending_may_be_left_out(toy, send):
    (toy[0] / "c1.nii.gz").rename(toy[0] / "c1_gt.nii.gz")
    assert send(("c1.nii", GOOD)).scores["Dice_WT"] == DICE


SCAN = nifti(REFERENCE.astype(np.int16) * 300 - 1000).to_bytes()
OTHER_NAMES = ["{}_gt.nii", "{}_0000.nii", "copy of {}.nii", "{} (1).nii", "{}pred.nii", "{}/x.nii", "labelsTs/{}.nii"]


@pytest.mark.parametrize("name", OTHER_NAMES)
def test_a_second_file_that_could_be_the_prediction_is_refused(name, send):
    with pytest.raises(SubmissionError, match="c1: duplicate") as refusal:
        send(("c1.nii", GOOD), (name.format("c1"), PERFECT), on_missing="worst")
    assert name.format("c1") in str(refusal.value)


@pytest.mark.parametrize("name", OTHER_NAMES)
def test_a_copy_of_the_truth_stands_in_for_no_prediction(name, toy, send):
    save(toy[0] / "c2.mha", REFERENCE)
    with pytest.raises(SubmissionError, match="named in different ways"):
        send(("c1.nii", GOOD), (name.format("c2"), PERFECT), on_missing="worst")


@pytest.mark.parametrize(
    ("broken", "copy"), [("c1.nii", "c1_copy.nii"), ("c1_pred.nii", "c1.nii"), ("c1_a.nii", "c1_gt.nii")]
)
def test_nor_for_a_faulty_one(broken, copy, send):
    with pytest.raises(SubmissionError, match="c1: duplicate"):
        send((broken, GOOD[:-9]), (copy, PERFECT))


@pytest.mark.parametrize(
    ("name", "extra", "data"),
    [
        ("c1.nii", "c1_0000.nii", SCAN),
        ("c1_seg.nii", "c1.nii", SCAN),
        ("labels/c1.nii", "images/c1.nii", SCAN),
        ("c1_model.nii", "c1.jpg", b"x"),
        ("c1.nii", "old/c1_pred.nii", GOOD),
    ],
    ids=range(5),
)
def test_a_scan_a_preview_or_the_same_bytes_are_no_second_reading(name, extra, data, send):
    result = send((name, GOOD), (extra, data))
    assert result.scores["Dice_WT"] == DICE
    assert f"being a copy or no valid prediction ({extra})" in result.notices[-1]


def test_a_scan_leaves_its_case_missing(toy, send):
    save(toy[0] / "c2.mha", REFERENCE)
    result = send(("c1.nii", GOOD), ("c1_0000.nii", SCAN), ("c2_0000.nii", SCAN), on_missing="worst")
    assert (result.scores["Dice_WT"], result.scores["FailedCases"]) == (DICE / 2, 1)


@pytest.mark.parametrize(
    ("reference", "prediction", "fits"),
    [
        ("case-{}_label", "case-{}_detection_map", True),
        ("case_{}", "unet_case_{}_fold1", True),
        ("manual_p{}", "auto_p{}", True),
        ("gt_{}", "pred_{}", True),
        ("test_{}", "train_{}", False),
        ("p{}-000", "p{}-001", False),
    ],
)
def test_what_all_names_of_a_side_share_is_no_part_of_the_id(reference, prediction, fits, toy, send):
    (toy[0] / "c1.nii.gz").unlink()
    for n in (3, 4):
        save(toy[0] / f"{reference.format(n)}.mha", REFERENCE)
    files = (f"{prediction.format(3)}.nii", GOOD), (f"{prediction.format(4)}.nii", PERFECT)
    if fits:
        assert send(*files).details["tasks"]["toy"]["per_case"][reference.format(3)]["WT"]["dice"] == DICE
    else:
        with pytest.raises(SubmissionError, match="no predictions were found"):
            send(*files)


def test_a_name_that_matches_nothing_gets_an_example_unless_cases_are_hidden(send):
    with pytest.raises(SubmissionError, match=r"would match is c1\.nii\.gz; found first\.nii"):
        send(("first.nii", GOOD))
    with pytest.raises(SubmissionError) as refusal:
        send(("first.nii", GOOD), hide_cases=True)
    assert "c1" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("c1.jpg", b"\xff\xd8\xff", "is a JPEG"),
        ("c1.dcm", bytes(128) + b"DICM", "DICOM"),
        ("c1.mnc", b"x", ".mnc files"),
    ],
)
def test_an_unread_format_is_named(name, data, message, send):
    with pytest.raises(SubmissionError, match=f"{name}: .*{message}"):
        send((name, data))


def mhd(data_file):
    lines = "NDims = 3\nDimSize = 24 20 12\nElementType = MET_UCHAR\nElementSpacing = 0.5 1 2.5\nOffset = 100 -50 20\n"
    return f"{lines}TransformMatrix = -1 0 0 0 -1 0 0 0 1\nElementDataFile = {data_file}".encode()


@pytest.mark.parametrize("data_file", ["output.raw", "./output.raw", "OUTPUT.RAW"])
def test_a_detached_header_with_its_data_beside_it(data_file, send):
    result = send(("run/c1.mhd", mhd(data_file)), ("run/output.raw", PREDICTION.T.tobytes()))
    assert (result.scores["Dice_WT"], result.notices) == (DICE, [])


@pytest.mark.parametrize("data_file", ["c1.raw", "../c1.raw", "deeper/c1.raw", "{truth}/c1.raw", "../../truth/c1.raw"])
def test_data_anywhere_else_does_not_count(data_file, toy, send):
    data = REFERENCE.T.tobytes()
    (toy[0] / "c1.raw").write_bytes(data)
    with pytest.raises(SubmissionError, match=r"c1\.mhd: header points to another file"):
        send(("run/c1.mhd", mhd(data_file.format(truth=toy[0]))), ("c1.raw", data), ("run/deeper/c1.raw", data))


@pytest.mark.parametrize("data_file", ["c1.raw", "voxels.bin"])
def test_data_that_is_a_link_to_the_reference(data_file, toy):
    truth, folder = toy
    (truth / "c1.raw").write_bytes(REFERENCE.T.tobytes())
    (folder / data_file).symlink_to(truth / "c1.raw")
    (folder / "c1.mhd").write_bytes(mhd(data_file))
    with pytest.raises(SubmissionError, match="link that leads out"):
        scanjudge.evaluate(folder, truth)


def zipped(*members):
    return write_zip(io.BytesIO(), members).getvalue()


def test_a_zip_in_a_zip(toy, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    inner = zipped(("run/c1.nii", GOOD), ("a.txt", b""))
    path = write_zip(toy[1] / "s.zip", [("entry.zip", inner), ("README.txt", b"x")])
    assert scanjudge.evaluate(path, toy[0]).scores["Dice_WT"] == DICE
    gc.collect()
    assert not list(scratch.glob("*.zip"))

    for limits, message in ((Limits(max_files=3), "too many"), (Limits(max_bytes=len(GOOD) + 1), "size limit")):
        with pytest.raises(SubmissionError, match=f"entry.zip: .*{message}"):
            scanjudge.evaluate(path, toy[0], limits=limits)
    with pytest.raises(SubmissionError, match="lies inside two"):
        scanjudge.evaluate(write_zip(path, [("a.zip", zipped(("b.zip", inner)))]), toy[0])


def test_letter_case_is_ignored_with_a_notice(send):
    assert "ignoring letter case" in send(("C1.NII", GOOD)).notices[0]


def test_letter_case_is_not_ignored_when_it_is_ambiguous(toy, send):
    for name in ("Ab", "aB"):
        save(toy[0] / f"{name}.mha", REFERENCE)
    with pytest.raises(SubmissionError, match="aB: prediction is missing"):
        send(("c1.nii", GOOD), ("Ab.nii", GOOD), ("ab.nii", GOOD))


def test_whole_identifiers(toy, send):
    for name in ("c10", "1.2.840.5", "caf\u00e9"):
        save(toy[0] / f"{name}.mha", REFERENCE)
    result = send(
        ("c10.nii", PERFECT),
        ("c1.nii", GOOD),
        ("1.2.840.5.nii.gz", GOOD),
        ("cafe\u0301.nii", PERFECT),
        ("c2.nii", GOOD),
    )
    dice = {case: regions["WT"]["dice"] for case, regions in result.details["tasks"]["toy"]["per_case"].items()}
    assert dice == {"1.2.840.5": DICE, "c1": DICE, "c10": 1, "caf\u00e9": 1}
    assert result.notices == ["1 file matched no case and went unscored (c2.nii)."]


@pytest.mark.parametrize("names", [("c1.mha", "c1.nii.gz"), ("a/c1.nii", "b/c1.nii"), ("c1.nii", "C1.nii")])
def test_duplicates_are_refused_even_under_worst(names, send):
    with pytest.raises(SubmissionError, match="c1: duplicate"):
        send(*zip(names, (GOOD, PERFECT), strict=True), on_missing="worst")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_one_zip_member_twice(toy):
    with pytest.raises(SubmissionError, match="duplicate"):
        scanjudge.evaluate(write_zip(toy[1] / "s.zip", [("c1.nii", GOOD), ("c1.nii", PERFECT)]), toy[0])


def test_a_ground_truth_folder_in_the_submission_is_never_used(send):
    result = send(("c1.nii", GOOD), ("ground_truth/c1.nii", GOOD))
    assert result.scores["Dice_WT"] == DICE
    assert "ground-truth folder ignored" in result.notices[0]


def test_the_ground_truth_inside_the_input_is_not_a_submission(toy):
    with pytest.raises(SubmissionError, match="no predictions were found"):
        scanjudge.evaluate(toy[0].parent, toy[0])


def test_zips_and_loose_files_are_one_submission(toy):
    truth, folder = toy
    save(truth / "c2.mha", REFERENCE)
    write_zip(folder / "a.zip", [("c1.nii", GOOD)])
    write_zip(folder / "b.zip", [("inner.zip", zipped(("c2.nii", GOOD)))])
    write_zip(folder / "code.zip", [("../train.py", b"x")])
    write_loose(folder, [("a/c1.nii", GOOD)])
    result = scanjudge.evaluate(folder, truth, workers=2)
    assert (result.scores["Dice_WT"], result.notices) == (DICE, [])
    write_loose(folder, [("c2.nii", PERFECT)])
    with pytest.raises(SubmissionError, match=r"c2: duplicate.*\(c2\.nii, b\.zip/inner\.zip/c2\.nii\)"):
        scanjudge.evaluate(folder, truth)


def raw_zip(path, packed, size, crc, method, flags=0):
    fields = struct.pack("<5H3I2H", 21, flags, method, 0, 33, crc, len(packed), size, 6, 0)
    member = b"PK\x03\x04" + fields + b"c1.nii" + packed
    directory = b"PK\x01\x02\x15\x00" + fields + bytes(14) + b"c1.nii"
    path.write_bytes(
        member + directory + b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, 1, 1, len(directory), len(member), 0)
    )
    return path


def test_deflate64(toy):
    deflater = inflate64.Deflater()
    path = raw_zip(toy[1] / "s.zip", deflater.deflate(GOOD) + deflater.flush(), len(GOOD), zlib.crc32(GOOD), 9)
    assert scanjudge.evaluate(path, toy[0]).scores["Dice_WT"] == DICE


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flags": 1}, "encrypted"),
        ({"method": 98}, "unsupported compression"),
        ({"crc": 1}, "checksum does not match"),
        ({"size": len(GOOD) - 1}, "larger than the zip declares"),
        ({"size": len(GOOD) + 1}, "truncated"),
    ],
)
def test_faulty_members(changes, message, toy):
    path = raw_zip(toy[1] / "s.zip", GOOD, **{"size": len(GOOD), "crc": zlib.crc32(GOOD), "method": 0} | changes)
    with pytest.raises(SubmissionError, match=message):
        scanjudge.evaluate(path, toy[0])


def link_member():
    member = zipfile.ZipInfo("c1.nii")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../c1.nii", "`..`"),
        ("a\\..\\..\\c1.nii", "`..`"),
        ("/c1.nii", "absolute"),
        ("C:/c1.nii", "absolute"),
        (link_member(), "a link"),
    ],
)
def test_members_that_lead_outside(name, message, toy):
    with pytest.raises(SubmissionError, match=message):
        scanjudge.evaluate(write_zip(toy[1] / "s.zip", [(name, GOOD)]), toy[0])


def test_cut_off_zip(toy):
    path = write_zip(toy[1] / "s.zip", [("c1.nii", GOOD)])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SubmissionError, match=r"s\.zip: the zip is damaged"):
        scanjudge.evaluate(toy[1], toy[0])


def test_links(toy, tmp_path):
    truth, folder = toy
    (folder / "c1.nii.gz").symlink_to(truth / "c1.nii.gz")
    (folder / "more").symlink_to(truth)
    with pytest.raises(SubmissionError, match="link that leads out"):
        scanjudge.evaluate(folder, truth)
    assert scanjudge.evaluate(folder, truth, follow_links=True).scores["Dice"] == 1
    (folder / "c1.nii.gz").unlink()
    (folder / "blob").write_bytes(GOOD)
    (folder / "c1.nii").symlink_to("blob")
    (tmp_path / "linked").symlink_to(folder)
    assert scanjudge.evaluate(tmp_path / "linked", truth).scores["Dice_WT"] == DICE


def test_a_pipe_is_not_opened(toy):
    os.mkfifo(toy[1] / "c1.nii")
    with pytest.raises(SubmissionError, match="not a regular file"):
        scanjudge.evaluate(toy[1], toy[0])


@pytest.mark.parametrize("on_missing", ["reject", "worst"])
def test_no_predictions(on_missing, send):
    with pytest.raises(SubmissionError, match="no predictions were found"):
        send(("README.txt", b"x"), on_missing=on_missing)


def test_other_archives_get_advice(send):
    with pytest.raises(SubmissionError, match=r"only an archive.*Put the files themselves in one \.zip"):
        send(("run.tar.gz", b"x"))


def test_all_problems_come_in_one_message(toy, send):
    for n in range(2, 7):
        save(toy[0] / f"c{n}.mha", REFERENCE)
    with pytest.raises(SubmissionError) as refusal:
        send(
            *[
                ("c1.nii", GOOD),
                ("a/c3.nii", GOOD),
                ("b/c3.nii", PERFECT),
                ("c4.nii", nifti(PREDICTION[1:]).to_bytes()),
            ],
            *[("c5.nii", nifti(PREDICTION * 9).to_bytes()), ("c6.nii", GOOD[:-9])],
        )
    *lines, last = str(refusal.value).splitlines()
    expected = [
        "c3: duplicate",
        "c2: prediction is missing",
        "c4.nii: shape",
        "c5.nii: file holds labels",
        "c6.nii: file is truncated",
    ]
    assert [line.strip()[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected
    assert last.startswith("Submission refused, 5 problems.")


def test_missing_and_unreadable_cases_take_the_worst_values(toy, send):
    for n in (2, 3):
        save(toy[0] / f"c{n}.mha", REFERENCE)
    result = send(("c1.nii", PERFECT), ("c3.nii", GOOD[:-9]), on_missing="worst")
    assert result.scores["FailedCases"] == 2
    assert result.scores["Dice"] == pytest.approx(1 / 3)
    assert result.scores["HD95"] == pytest.approx(2 / 3 * np.linalg.norm([12, 20, 30]))
    assert [line.split(":")[0] for line in result.notices] == ["c2", "c3.nii"]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"max_files": 2}, "too many files"),
        ({"max_depth": 1}, "nested"),
        ({"max_voxels": 5000}, "more voxels than the limit"),
    ],
)
def test_limits(limits, message, send):
    with pytest.raises(SubmissionError, match=message):
        send(("a/b/c1.nii", GOOD), ("x.txt", b""), ("y.txt", b""), limits=Limits(**limits))


def test_zip_limits_come_from_its_directory(toy):
    with pytest.raises(SubmissionError, match="expands past the size limit"):
        scanjudge.evaluate(write_zip(toy[1] / "s.zip", [("c1.nii", GOOD)]), toy[0], limits=Limits(max_bytes=1000))
    many = write_zip(toy[1] / "s.zip", [(f"{n:060}", b"") for n in range(3000)])
    with pytest.raises(SubmissionError, match="its directory takes"):
        scanjudge.evaluate(many, toy[0], limits=Limits(max_files=10))


def test_two_tasks_of_one_kind(tmp_path):
    for name, required in (("a", True), ("b.1", False)):
        save(
            write_task(tmp_path / "truth" / name, "segmentation", {"required": required}, **GLIOMA) / "c1.mha",
            REFERENCE,
        )
    write_loose(tmp_path / "input", [("run/a/c1.nii", GOOD)])
    result = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth")
    assert result.scores["a_Dice_WT"] == DICE
    assert "b_1_Dice" not in result.scores
    assert result.details["tasks"]["b.1"]["entered"] is False

    (tmp_path / "input/run/a").rename(tmp_path / "input/run/b.1")
    with pytest.raises(SubmissionError, match="no file was found for task a"):
        scanjudge.evaluate(tmp_path / "input", tmp_path / "truth")
    write_loose(tmp_path / "input", [("c1.nii", PERFECT)])
    with pytest.raises(SubmissionError, match="several tasks have a case of this name"):
        scanjudge.evaluate(tmp_path / "input", tmp_path / "truth")
    write_loose(tmp_path / "input", [("A/c1.nii", PERFECT)])
    (tmp_path / "input/c1.nii").unlink()
    scores = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth").scores
    assert (scores["a_Dice_WT"], scores["b_1_Dice_WT"]) == (1, DICE)


def test_a_tasks_id_before_the_case_does_what_its_folder_would(tmp_path):
    for name in ("a", "b"):
        save(write_task(tmp_path / "truth" / name, "segmentation", **GLIOMA) / "c1.mha", REFERENCE)
    write_loose(tmp_path / "input", [("a_c1.nii", PERFECT), ("b_c1.nii", GOOD)])
    result = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth")
    assert (result.scores["a_Dice_WT"], result.scores["b_Dice_WT"], result.notices) == (1, DICE, [])


def test_two_runs_of_an_unpaired_set_are_not_scored_as_one(tmp_path):
    for name, data in (("a", GOOD), ("b", PERFECT)):
        write_zip(tmp_path / f"{name}.zip", [("v1.nii", data)])
    rules = [Rules(id="t", kind="ct_generation", cases=[], reader=CtVolume(), place=Unpaired(count=2, or_more=True))]
    validation = validate_headers(rules, discover(tmp_path, wanted_by(rules), Limits()), Limits(), hide_cases=False)
    assert "v1: duplicate files for one case (a.zip/v1.nii, b.zip/v1.nii)" in str(validation.all_problems()[0])


def test_a_kind_of_files_follows_the_same_names_and_publishes_no_order(tmp_path):
    rules = Rules(id="t", kind="points", cases=["c2", "c1"], reader=Content(), place=PerCase("{case}.json"))
    write_loose(tmp_path, [("C1.JSON", b"1"), ("c2.json", b"2"), ("c2_pred.json", b"3"), ("notes.json", b"4")])
    validation = validate_headers([rules], discover(tmp_path, wanted_by([rules]), Limits()), Limits(), hide_cases=False)
    assert rules.cases == ["c1", "c2"]
    assert [(problem.subject, problem.detail) for problem in validation.all_problems()] == [
        ("c2", "c2.json, c2_pred.json")
    ]
