"""Which structure is scored against which, and on which scan, where names, numbers or series leave room for doubt."""

import itertools

import numpy as np
import pydicom
import pytest
from PIL import Image

import scanjudge
from dicom_writers import FRAME, write_rtstruct, write_seg, write_series
from scanjudge import ChallengeError, SubmissionError
from scanjudge.io.structures.patient import without_patient
from support import TOY_AFFINE, save


def box(start, end):
    mask = np.zeros((12, 10, 4), bool)
    mask[start:end, 2:8, 1:3] = True
    return mask


LIVER, SPLEEN = box(1, 5), box(7, 11)
FOUND_LIVER, FOUND_SPLEEN = box(2, 5), box(9, 11)
LIVER_DICE, SPLEEN_DICE = 6 / 7, 4 / 6
CT = np.random.default_rng(0).integers(-1000, 1000, LIVER.shape).astype(np.int16)


def dices(prediction, reference, **options):
    scores = scanjudge.evaluate(prediction, reference, workers=1, metric="dice", **options).scores
    return pytest.approx({key[5:]: value for key, value in scores.items() if key.startswith("Dice_")})


def edited(path, edit):
    dataset = pydicom.dcmread(path)
    edit(dataset)
    dataset.save_as(path)
    return path


def contours(path, *structures):
    """Each structure is a name and a mask. Names may repeat."""

    def rename(dataset):
        for roi, (name, _) in zip(dataset.StructureSetROISequence, structures, strict=True):
            roi.ROIName = name

    return edited(write_rtstruct(path, {str(n): mask for n, (_, mask) in enumerate(structures)}, TOY_AFFINE), rename)


def export(folder, *structures):
    write_series(folder, CT, TOY_AFFINE)
    return contours(folder / "RS.dcm", *structures)


def image(path, values):
    return save(path, values.astype(np.uint8))


@pytest.mark.parametrize(
    ("one", "other", "key"), [("PTV", "_PTV", "_PTV"), ("PTV_54", "PTV_5.4", "PTV_5_4"), ("GTVn", "GTV_n", "GTV_n")]
)
def test_names_that_differ_in_separators_stay_apart(one, other, key, tmp_path):
    reference = export(tmp_path / "export", (one, LIVER), (other, SPLEEN))
    prediction = contours(tmp_path / "model/RS.dcm", (other, FOUND_SPLEEN), (one, FOUND_LIVER))
    assert dices(prediction, reference) == {one: LIVER_DICE, key: SPLEEN_DICE}
    assert dices(prediction, contours(reference, (one, LIVER))) == {one: LIVER_DICE}
    with pytest.raises(SubmissionError, match="not in the task: Heart"):
        dices(contours(prediction, ("Heart", LIVER)), contours(reference, (one, LIVER), (other, SPLEEN)))


def test_structures_of_one_name_are_joined(tmp_path):
    reference = export(tmp_path / "export", ("Tumor", LIVER), ("Tumor", SPLEEN))
    mask = image(tmp_path / "maps/c1.nii.gz", LIVER | SPLEEN)
    prediction = contours(tmp_path / "model/RS.dcm", ("Tumor", SPLEEN), ("Tumor", LIVER))
    assert dices(mask, reference) == dices(prediction, reference).expected == {"Tumor": 1}
    assert dices(prediction, mask) == {"1": 1}


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["Spleen", "Liver"], ["Spleen", "Liver"], "prediction's 1 lies on the reference's 2"),
        (["Liver", "Spleen"], ["Spleen", "Liver"], "prediction's 1 lies on the reference's 2"),
        (["Liver", "Spleen"], ["Spleen"], "structures are missing"),
        (["Spleen"], ["Spleen"], "structures are missing"),
        (["Body", "Liver", "Spleen"], ["Body", "Liver", "Spleen"], "nothing says which is which"),
    ],
)
def test_the_order_of_drawing_is_no_label(write, first, second, message, tmp_path):
    found = {"Liver": FOUND_LIVER, "Spleen": FOUND_SPLEEN, "Body": box(0, 12)}
    for case, names in (("c1", first), ("c2", second)):
        image(tmp_path / f"truth/{case}.nii.gz", LIVER + 2 * SPLEEN)
        write(tmp_path / f"entry/{case}.dcm", {name: found[name] for name in names}, TOY_AFFINE)
    sides = tmp_path / "entry", tmp_path / "truth"
    with pytest.raises(SubmissionError, match=f"{message}.*label_space"):
        dices(*sides)
    named = dices(*sides, settings={"label_space": {1: "liver", 2: "spleen"}}).expected
    assert named["spleen"] == pytest.approx(SPLEEN_DICE)


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_numbers_that_the_masks_bear_out_match_but_not_in_a_challenge(write, tmp_path):
    image(tmp_path / "truth/c1.nii.gz", LIVER + 2 * SPLEEN)
    write(tmp_path / "entry/c1.dcm", {"Liver": FOUND_LIVER, "Spleen": FOUND_SPLEEN}, TOY_AFFINE)
    sides = tmp_path / "entry", tmp_path / "truth"
    assert dices(*sides) == {"1": LIVER_DICE, "2": SPLEEN_DICE}
    with pytest.raises(SubmissionError, match="nothing says which is which"):
        dices(*sides, settings={"hide_cases": True})


def test_a_label_map_takes_the_references_numbers_if_it_has_every_structure(tmp_path):
    reference = export(tmp_path / "export", ("Liver", LIVER), ("Spleen", SPLEEN))
    labels = image(tmp_path / "maps/c1.nii.gz", FOUND_LIVER + 2 * FOUND_SPLEEN)
    assert dices(labels, reference) == {"Liver": LIVER_DICE, "Spleen": SPLEEN_DICE}
    assert any("2 as Spleen" in notice for notice in scanjudge.evaluate(labels, reference, workers=1).notices)
    with pytest.raises(SubmissionError, match=r"2 do not meet.*label_space"):
        dices(image(labels, FOUND_LIVER), reference)


def test_nameless_structures_in_another_order_are_refused(tmp_path):
    labels = image(tmp_path / "maps/c1.nii.gz", LIVER + 2 * SPLEEN)
    drawn = export(tmp_path / "export", ("", FOUND_SPLEEN), ("", FOUND_LIVER))
    for sides in ((labels, drawn), (drawn, labels)):
        with pytest.raises(SubmissionError, match="prediction's 1 lies on the reference's 2"):
            dices(*sides)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "1 lies on the reference's 2"), ({"eval_regions": {"first": [1], "both": [1, 2]}}, "which value is which")],
)
def test_a_label_map_does_not_take_the_references_order_of_drawing(settings, message, tmp_path):
    reference = export(tmp_path / "export", ("Spleen", SPLEEN), ("Liver", LIVER))
    labels = image(tmp_path / "maps/c1.nii.gz", FOUND_LIVER + 2 * FOUND_SPLEEN)
    with pytest.raises(SubmissionError, match=f"{message}.*label_space"):
        dices(labels, reference, settings=settings)
    (reference.parent / "eval_spec.yaml").write_text("label_space: {1: liver, 2: spleen}")
    assert dices(labels, reference) == {"liver": LIVER_DICE, "spleen": SPLEEN_DICE}


def test_structures_without_names_are_matched_by_their_numbers(tmp_path):
    labels = image(tmp_path / "maps/c1.nii.gz", FOUND_LIVER + 2 * FOUND_SPLEEN)
    for structures in ([("", LIVER), ("", SPLEEN)], [("2", SPLEEN), ("1", LIVER)]):
        drawn = export(tmp_path / "export", *structures)
        assert dices(labels, drawn) == dices(drawn, labels).expected == {"1": LIVER_DICE, "2": SPLEEN_DICE}
    nameless = contours(tmp_path / "model/RS.dcm", ("", LIVER), ("", SPLEEN))
    result = scanjudge.evaluate(nameless, labels, workers=1, settings={"label_space": {1: "liver", 2: "spleen"}})
    assert result.scores["Dice_spleen"] == pytest.approx(SPLEEN_DICE)
    assert any("2 as spleen" in notice for notice in result.notices)
    with pytest.raises(SubmissionError, match="structures are missing"):
        dices(nameless, export(tmp_path / "export", ("Spleen", SPLEEN), ("Liver", LIVER)))
    with pytest.raises(SubmissionError, match="structures are missing"):
        dices(contours(nameless, ("", SPLEEN)), labels)


def test_one_structure_is_the_label_1_wherever_ignore_was_drawn(tmp_path):
    reference = export(tmp_path / "export", ("ignore", SPLEEN), ("Liver", LIVER))
    assert dices(image(tmp_path / "maps/c1.nii.gz", FOUND_LIVER | SPLEEN), reference) == {"Liver": LIVER_DICE}


def test_one_mask_is_not_the_first_of_several_structures(tmp_path):
    several = export(tmp_path / "export", ("BODY", box(0, 12)), ("Liver", LIVER))
    unnamed, named = (image(tmp_path / f"maps/{name}.nii.gz", FOUND_LIVER) for name in ("c1", "liver"))
    for sides in ((unnamed, several), (several, unnamed)):
        with pytest.raises(SubmissionError, match="label_space"):
            dices(*sides)
    assert dices(named, several) == dices(several, named).expected == {"Liver": LIVER_DICE}
    lone = contours(several, ("Liver", LIVER))
    assert dices(unnamed, lone) == {"Liver": LIVER_DICE}
    assert any("Liver as 1" in notice for notice in scanjudge.evaluate(lone, unnamed, workers=1).notices)


def drawn_on(path, series):
    def refer(dataset):
        for sequence in ("ReferencedFrameOfReference", "RTReferencedStudy", "RTReferencedSeries"):
            setattr(dataset, f"{sequence}Sequence", [pydicom.Dataset()])
            dataset = dataset[f"{sequence}Sequence"][0]
        dataset.SeriesInstanceUID = series

    return edited(path, refer)


@pytest.mark.parametrize(("ct", "pet"), [("", ""), ("CT", "PT")])
def test_contours_are_drawn_on_the_series_that_they_name(ct, pet, tmp_path):
    folder = tmp_path / "export"
    write_series(folder / pet, CT[::2, ::2], TOY_AFFINE @ np.diag([2, 2, 1, 1]))
    for path in list((folder / pet).iterdir()):
        edited(path, lambda one: one.update({"SeriesInstanceUID": f"{FRAME}.9"})).rename(
            path.with_stem(f"P{path.stem}")
        )
    reference = drawn_on(contours(folder / "RS.dcm", ("Liver", LIVER)), f"{FRAME}.2")
    prediction = contours(tmp_path / "model/RS.dcm", ("Liver", FOUND_LIVER))
    with pytest.raises(ChallengeError, match="drawn on another series"):
        dices(prediction, reference)
    write_series(folder / ct, CT, TOY_AFFINE)
    assert dices(prediction, reference) == {"Liver": LIVER_DICE}
    (folder / ct / "CT001.dcm").unlink()
    with pytest.raises(ChallengeError, match="slices are missing"):
        dices(prediction, reference)


def test_a_series_in_another_frame_of_reference_is_refused(tmp_path):
    reference = export(tmp_path / "export", ("Liver", LIVER))
    write_series(reference.parent, CT, TOY_AFFINE, frame=FRAME + "9")
    with pytest.raises(ChallengeError, match="another frame of reference than the series beside it"):
        dices(image(tmp_path / "maps/liver.nii.gz", FOUND_LIVER), reference)


def test_one_cases_masks_take_a_structure_set_of_any_name(tmp_path):
    save(tmp_path / "truth/ct.nii.gz", CT)
    image(tmp_path / "truth/liver.nii.gz", LIVER)
    prediction = contours(tmp_path / "model/RS.dcm", ("Liver", FOUND_LIVER))
    for entry in (prediction, prediction.parent):
        assert dices(entry, tmp_path / "truth") == {"liver": LIVER_DICE}


@pytest.mark.parametrize("names", [("肝", "脾"), ("brain", "brain_mask")])
def test_masks_of_any_name_and_a_soft_one_among_them(names, tmp_path):
    for side, masks in (("truth", (LIVER, SPLEEN)), ("entry", (FOUND_LIVER, FOUND_SPLEEN))):
        for case in ("c1", "c2"):
            for name, mask in zip(names, masks, strict=True):
                image(tmp_path / side / case / f"{name}.nii.gz", mask)
    assert dices(tmp_path / "entry", tmp_path / "truth") == {names[0]: LIVER_DICE, names[1]: SPLEEN_DICE}
    image(tmp_path / f"truth/c1/{names[0]}.nii.gz", CT % 256)
    with pytest.raises(ChallengeError, match="a structure's mask has several values"):
        dices(tmp_path / "entry", tmp_path / "truth")


def test_the_patient_leaves_a_name_and_different_names_stay_different():
    for name in ("Quixote_GTV", "GTV zebulon", "GTV00904170", "GTV_904170", "QuixoteZebulon-GTV"):
        assert without_patient({1: name}, "00904170", "Quixote^Zebulon") == {1: "GTV"}
    assert without_patient({1: "00904170_GTV", 2: "PTV_7000"}, "ANON1", "Anon") == {1: "GTV", 2: "PTV_7000"}
    dated = without_patient({1: "GTV_20200101", 2: "GTV_20200301"}, "", "")
    assert len(set(dated.values())) == 2
    assert without_patient({1: "GTV_20200301", 2: "GTV_20200101"}, "", "") == {1: dated[2], 2: dated[1]}


@pytest.mark.parametrize(
    "spellings",
    [("Müller", "MUELLER", "Muller"), ("Weiß", "WEISS"), ("Dvořák", "dvorak"), ("Noël", "NOEL"), ("Иванов", "ИВАНОВ")],
)
def test_the_patient_leaves_a_name_with_or_without_accents(spellings):
    for in_header, in_name in itertools.product(spellings, repeat=2):
        assert without_patient({1: f"{in_name}_GTV", 2: "Lung_L"}, "", f"{in_header}^Jan") == {1: "GTV", 2: "Lung_L"}


def test_a_third_spelling_is_neither_of_two_structures(tmp_path):
    reference = export(tmp_path / "export", ("GTV", LIVER), ("gtv", SPLEEN))
    with pytest.raises(SubmissionError, match="not in the task: Gtv"):
        dices(contours(tmp_path / "model/RS.dcm", ("Gtv", FOUND_LIVER)), reference)


def test_the_background_is_no_structure(tmp_path):
    for side, liver in (("truth", LIVER), ("entry", FOUND_LIVER)):
        write_seg(tmp_path / f"{side}.dcm", {"Background": ~liver, "Liver": liver}, TOY_AFFINE)
        for case in ("c1", "c2"):
            image(tmp_path / side / case / "background.nii.gz", ~liver)
            image(tmp_path / side / case / "liver.nii.gz", liver)
    assert dices(tmp_path / "entry.dcm", tmp_path / "truth.dcm") == {"Liver": LIVER_DICE}
    assert dices(tmp_path / "entry", tmp_path / "truth") == {"liver": LIVER_DICE}


def test_a_subset_of_one_case_takes_no_masks_of_another(tmp_path):
    for case, found in (("c1", FOUND_LIVER), ("c2", SPLEEN)):
        image(tmp_path / f"truth/{case}/liver.nii.gz", LIVER)
        image(tmp_path / f"entry/{case}/liver.nii.gz", found)
    assert dices(tmp_path / "entry", tmp_path / "truth", cases=["c1"]) == {"liver": LIVER_DICE}
    with pytest.raises(SubmissionError, match="c1"):
        dices(tmp_path / "entry/c2", tmp_path / "truth", cases=["c1"])


@pytest.mark.parametrize("folder", ["", "patient"])
@pytest.mark.parametrize("names", [("liver", "spleen"), ("L1", "L2")])
def test_masks_that_the_settings_name_are_not_cases(folder, names, tmp_path):
    for side, masks in (("truth", (LIVER, SPLEEN)), ("entry", (FOUND_LIVER, FOUND_SPLEEN))):
        for name, mask in zip(names, masks, strict=True):
            image(tmp_path / side / folder / f"{name}.nii.gz", mask)
    found = dices(tmp_path / "entry", tmp_path / "truth", settings={"label_space": dict(enumerate(names, 1))})
    assert found == {names[0]: LIVER_DICE, names[1]: SPLEEN_DICE}


def test_a_layout_keeps_named_masks_as_cases(tmp_path):
    for side, masks in (("truth", (LIVER, SPLEEN)), ("entry", (FOUND_LIVER, FOUND_SPLEEN))):
        image(tmp_path / side / "liver.nii.gz", masks[0])
        image(tmp_path / side / "spleen.nii.gz", 2 * masks[1])
    settings = {"label_space": {1: "liver", 2: "spleen"}}
    result = scanjudge.evaluate(tmp_path / "entry", tmp_path / "truth", workers=1, layout="{case}", settings=settings)
    assert set(result.to_pandas()["case"]) == {"liver", "spleen"}
    assert result.scores["Dice_spleen"] == pytest.approx(SPLEEN_DICE)


def test_a_mask_of_the_background_is_no_label_map(tmp_path):
    image(tmp_path / "truth/c1.nii.gz", LIVER)
    image(tmp_path / "entry/c1/Background.nii.gz", FOUND_LIVER == 0)
    with pytest.raises(SubmissionError, match="only a mask of the background"):
        dices(tmp_path / "entry", tmp_path / "truth")


def test_one_case_that_is_called_like_its_label_stays_a_case(tmp_path):
    for case in ("liver", "liver_2", "liver_3"):
        image(tmp_path / f"truth/{case}.nii.gz", LIVER)
        image(tmp_path / f"entry/{case}.nii.gz", LIVER if case == "liver" else SPLEEN)
    assert dices(tmp_path / "entry", tmp_path / "truth", settings={"label_space": {1: "liver"}}) == {"liver": 1 / 3}


@pytest.mark.parametrize("name", ["a_preview.png", "preview.png"])
@pytest.mark.parametrize("shape", [(40, 40), (40, 40, 3)])
def test_a_preview_among_the_references_is_named(name, shape, tmp_path):
    for side in ("truth", "entry"):
        image(tmp_path / side / "liver.nii.gz", LIVER)
        image(tmp_path / side / "spleen.nii.gz", SPLEEN)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8)).save(tmp_path / "truth" / name)
    with pytest.raises(ChallengeError, match=f"{name}.*if it is a preview, move it into images/"):
        dices(tmp_path / "entry", tmp_path / "truth")
    (tmp_path / "truth/images").mkdir()
    (tmp_path / "truth" / name).rename(tmp_path / "truth/images" / name)
    assert dices(tmp_path / "entry", tmp_path / "truth") == {"1": 1}


def numbered_from_0(path):
    def renumber(dataset):
        for roi, drawn in zip(dataset.StructureSetROISequence, dataset.ROIContourSequence, strict=True):
            roi.ROINumber = drawn.ReferencedROINumber = roi.ROINumber - 1

    return edited(path, renumber)


@pytest.mark.parametrize("name", ["GTV", ""])
def test_a_lone_structure_may_have_the_number_0(name, tmp_path):
    drawn = numbered_from_0(export(tmp_path / "export", (name, FOUND_LIVER)))
    mask = image(tmp_path / "maps/c1.nii.gz", LIVER)
    assert dices(drawn, mask) == {"1": LIVER_DICE}
    assert dices(mask, drawn) == {name or "ROI 0": LIVER_DICE}


def test_structures_that_are_numbered_from_0_are_not_scored_as_missing(tmp_path):
    drawn = numbered_from_0(export(tmp_path / "export", ("Liver", FOUND_LIVER), ("Spleen", FOUND_SPLEEN)))
    labels = image(tmp_path / "maps/c1.nii.gz", LIVER + 2 * SPLEEN)
    with pytest.raises(SubmissionError, match="nothing says which is which"):
        dices(drawn, labels, settings={"missing_structures": "empty"})


def test_the_mask_called_0_is_the_background(tmp_path):
    for label, mask in enumerate((~(LIVER | SPLEEN), LIVER, SPLEEN)):
        image(tmp_path / f"truth/c1/{label}.nii.gz", mask)
    image(tmp_path / "entry/c1.nii.gz", FOUND_LIVER + 2 * FOUND_SPLEEN)
    found = dices(tmp_path / "entry", tmp_path / "truth", layout="{case}/{structure}")
    assert found == {"1": LIVER_DICE, "2": SPLEEN_DICE}


def test_a_predicted_background_stands_for_no_label(tmp_path):
    mask = image(tmp_path / "maps/c1.nii.gz", LIVER)
    both = write_seg(tmp_path / "both.dcm", {"Background": ~FOUND_LIVER, "Liver": FOUND_LIVER}, TOY_AFFINE)
    assert dices(both, mask) == {"1": LIVER_DICE}
    alone = write_seg(tmp_path / "alone.dcm", {"Background": box(0, 12)}, TOY_AFFINE)
    assert dices(alone, mask) == {"1": 0}
    assert dices(alone, mask, settings={"label_space": {1: "background"}}) == {"background": 0.5}


@pytest.mark.parametrize("name", ["SPLEEN", "Heart"])
def test_a_number_that_the_reference_lacks_keeps_its_name_from_case_to_case(name, tmp_path):
    for case, labels, second in (("c1", LIVER + 2 * SPLEEN, "Spleen"), ("c2", LIVER, name)):
        image(tmp_path / f"truth/{case}.nii.gz", labels)
        write_seg(tmp_path / f"entry/{case}.dcm", {"Liver": FOUND_LIVER, second: FOUND_SPLEEN}, TOY_AFFINE)
    for _ in ("fresh", "cached"):
        if name == "Heart":
            with pytest.raises(SubmissionError, match=r"c2.*Heart has the number 2.*label_space"):
                dices(tmp_path / "entry", tmp_path / "truth", cache=tmp_path / "cache")
        else:
            found = dices(tmp_path / "entry", tmp_path / "truth", cache=tmp_path / "cache")
            assert found == {"1": LIVER_DICE, "2": SPLEEN_DICE / 2}


@pytest.mark.parametrize("settings", [{}, {"label_space": {1: "Femur_Head", 2: "Spleen"}}])
def test_a_patient_who_is_called_like_a_part_of_a_structure_keeps_it(settings, tmp_path):
    for case, patient in (("c1", "Head^John"), ("c2", "Miller^Anna")):
        drawn = export(tmp_path / "truth" / case, ("Femur_Head", LIVER), ("Spleen", SPLEEN))
        found = contours(tmp_path / f"entry/{case}.dcm", ("Femur_Head", FOUND_LIVER), ("Spleen", FOUND_SPLEEN))
        for path in (drawn, found):
            edited(path, lambda dataset: dataset.update({"PatientName": patient}))  # noqa: B023
        image(tmp_path / f"maps/{case}.nii.gz", FOUND_LIVER + 2 * FOUND_SPLEEN)
    for entry in ("entry", "maps"):
        found = dices(tmp_path / entry, tmp_path / "truth", settings=settings)
        assert found == {"Femur_Head": LIVER_DICE, "Spleen": SPLEEN_DICE}


@pytest.mark.parametrize(
    ("patient", "name", "left"),
    [
        ("Miller^Anna", "GTVMiller", "GTV"),
        ("Miller^Anna", "MillerGTV", "GTV"),
        ("O'Brien-Smith^Mary Jo", "Smith GTV", "GTV"),
        ("O'Brien-Smith^Mary Jo", "maryjo GTV", "GTV"),
        ("Wang^XiaoMing=王^小明", "王小明GTV", "GTV"),
        ("Prostate-AEC-001", "Prostate Bed", "Prostate Bed"),
        ("Stem^Ian", "Brainstem", "Brainstem"),
        ("Rain^Ian", "Brain_PRV", "Brain_PRV"),
    ],
)
def test_the_patient_leaves_a_name_however_it_is_joined(patient, name, left):
    assert without_patient({1: name}, "", patient) == {1: left}


def test_a_label_map_with_other_numbers_is_told_to_name_them(tmp_path):
    reference = export(tmp_path / "export", ("Liver", LIVER), ("Spleen", SPLEEN))
    with pytest.raises(SubmissionError, match=r"found 5.*label_space"):
        dices(image(tmp_path / "maps/c1.nii.gz", 5 * FOUND_LIVER + FOUND_SPLEEN), reference)
