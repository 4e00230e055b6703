"""Awkward forms of one label map: each scores as the clean file does, or is refused with its cause."""

import gzip
import itertools
import struct

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

import scanjudge
from scanjudge import ChallengeError, SubmissionError
from support import GLIOMA, TOY_AFFINE, nifti, reorder, save, toy_pair, write_task, zip_folder

REFERENCE, PREDICTION = toy_pair()
CLEAN = {
    "Dice_WT": 0.554455,
    "Dice_TC": 0.25,
    "Dice_ET": 0.1,
    "HD95_WT": 2.692582,
    "HD95_TC": 2.692582,
    "HD95_ET": 2.751980,
}
PLAIN = nifti(PREDICTION).to_bytes()
PACKED = gzip.compress(PLAIN)


def assert_clean(result, tolerance=1e-6):
    assert {key: result.scores[key] for key in CLEAN} == pytest.approx(CLEAN, abs=tolerance)


def patched(*fields, data=PLAIN):
    data = bytearray(data)
    for offset, code, *values in fields:
        struct.pack_into("<" + code, data, offset, *values)
    return bytes(data)


def moved(row, column, by):
    affine = TOY_AFFINE.copy()
    affine[row, column] += by
    return affine


def stored(array, affine=TOY_AFFINE):
    return nifti(array, affine).to_bytes()


def scaled(dtype):
    image = nifti(PREDICTION.astype(float))
    image.set_data_dtype(dtype)
    return image.to_bytes()


def big_endian():
    return nib.Nifti1Image(PREDICTION, TOY_AFFINE, nib.Nifti1Header(endianness=">"), dtype=">i2").to_bytes()


def with_voxel(value, dtype):
    array = PREDICTION.astype(dtype)
    array[0, 0, 0] = value
    return stored(array)


def opposed_qform():
    image = nifti(PREDICTION)
    image.set_sform(TOY_AFFINE, 2)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ TOY_AFFINE, 1)
    return image.to_bytes()


def mha(*extra, size="24 20 12", data=None, target="LOCAL"):
    lines = ["ObjectType = Image", "NDims = 3", "TransformMatrix = -1 0 0 0 -1 0 0 0 1", "Offset = 100 -50 20"]
    lines += [
        "ElementSpacing = 0.5 1 2.5",
        f"DimSize = {size}",
        "ElementType = MET_UCHAR",
        *extra,
        f"ElementDataFile = {target}",
    ]
    return "\r\n".join([*lines, ""]).encode() + (PREDICTION.T.tobytes() if data is None else data)


def nrrd(*extra):
    lines = [
        "NRRD0004",
        "# a comment",
        "type: uint8",
        "dimension: 3",
        "space: right-anterior-superior",
        "sizes: 24 20 12",
    ]
    lines += [
        "space directions: (0.5,0,0) (0, 1, 0) (0,0,2.5)",
        "encoding: raw",
        "space origin: (-100,50,20)",
        "note:=a: b",
    ]
    return "\n".join([*lines, *extra, "", ""]).encode() + PREDICTION.T.tobytes()


SAME = {
    "flipped axis": stored(*reorder(PREDICTION, TOY_AFFINE, (0, 1, 2), (1, 0, 0))),
    "swapped axes": stored(*reorder(PREDICTION, TOY_AFFINE, (2, 1, 0), (0, 0, 0))),
    "origin rounding": stored(PREDICTION, moved(0, 3, 1e-4)),
    "spacing rounding": stored(PREDICTION, moved(1, 1, 1e-6)),
    "qform only": patched((254, "h", 0), data=stored(*reorder(PREDICTION, TOY_AFFINE, (1, 2, 0), (1, 0, 0)))),
    **{str(dtype): stored(PREDICTION.astype(dtype)) for dtype in ("float32", "float64", "int64", "uint64", "int8")},
    "big-endian": big_endian(),
    "scaled into int16": scaled(np.int16),
    "scaled into uint8": scaled(np.uint8),
    "just under whole": stored(np.where(PREDICTION, PREDICTION - 1e-4, 0).astype(np.float32)),
    "slope 0": patched((112, "2f", 0, 0)),
    "trailing axis": stored(PREDICTION[..., None]),
    "two trailing axes": stored(PREDICTION[..., None, None]),
    "several gzip members": gzip.compress(PLAIN[:3000]) + gzip.compress(PLAIN[3000:]),
    "padded gzip": PACKED + bytes(100),
    "gzip under any name": PACKED,
    "NIfTI-2": nifti(PREDICTION, kind=nib.Nifti2Image).to_bytes(),
    "micrometres": patched((123, "B", 3), data=stored(PREDICTION, np.diag([1e3, 1e3, 1e3, 1]) @ TOY_AFFINE)),
    "MetaImage with CRLF": mha(),
    "NRRD in RAS": nrrd(),
}
NOTED = {
    "qform and sform disagree": opposed_qform(),
    "pixdim and sform disagree": patched((80, "3f", 1, 1, 1)),
    "pixdim and sform disagree; ": patched((88, "f", 0)),
}
REFUSED = {
    "origin differs.*origin .-90, 50, 20.*origin .-100, 50, 20": stored(PREDICTION, moved(0, 3, 10)),
    "origin differs": stored(PREDICTION, moved(0, 3, 0.25)),
    "spacing differs.*1x1x1 mm.*0.5x1x2.5 mm": stored(PREDICTION, np.eye(4)),
    "spacing differs": stored(PREDICTION, TOY_AFFINE @ np.diag([5, 5, 5, 1])),
    "directions differ": stored(PREDICTION, moved(1, 0, 0.01)),
    "shape differs.*23x20x12.*24x20x12": stored(PREDICTION[:-1]),
    "no orientation": patched((252, "2h", 0, 0)),
    "zero, non-finite or degenerate spacing": patched((88, "f", 0), (252, "2h", 0, 0)),
    "unit is not millimetres .it is metres": patched((123, "B", 1)),
    "not whole labels.*0.7": stored(((PREDICTION > 0) * 0.7).astype(np.float32)),
    "NaN or infinite values .1 voxel": with_voxel(np.nan, np.float32),
    "NaN or infinite": with_voxel(np.inf, np.float64),
    "outside the task .found 259;": with_voxel(259, np.int16),
    "outside the task .found -1;": with_voxel(-1, np.int16),
    "found 4;.*map 4 to 3": stored(np.where(PREDICTION == 3, 4, PREDICTION).astype(np.uint8)),
    "found 255;": stored((PREDICTION > 0).astype(np.uint8) * 255),
    "one label map is expected .4 channels": stored(np.eye(4, dtype=np.uint8)[PREDICTION]),
    "truncated": PACKED[: len(PACKED) * 3 // 4],
    "truncated .the compressed": PACKED[:-4],
    "truncated.*5760 bytes.*3056": PLAIN[: len(PLAIN) // 2],
    "truncated .expected 5760 bytes of voxels, found 2704": gzip.compress(PLAIN[: len(PLAIN) // 2]),
    "damaged": PACKED[:-8] + bytes(4) + PACKED[-4:],
    "tiny gzip members": gzip.compress(b"") * 2000 + PACKED,
    "other bytes follow": PACKED + b"junk",
    "is empty": b"",
    "truncated .expected 5760": mha()[:-100],
    "more data than its header declares": mha(data=PREDICTION.astype("<i2").T.tobytes()),
    "truncated.*500000000 bytes": patched((42, "3h", 1000, 1000, 500)),
    "truncated .its header declares 500000000": mha("CompressedData = True", size="1000 1000 500"),
    "more voxels than the limit": patched((42, "3h", 30000, 30000, 30000)),
    "more voxels than the limit .30000x30000x30000": mha(size="30000 30000 30000"),
    "given twice": mha("Origin = 0 0 0"),
    "points to another file": nrrd("data file: ../truth/c1.raw"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "not a NIfTI, MetaImage": b"<html>404</html>",
}


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("form", SAME)
def test_same_scores(form, suffix, toy):
    truth, submission = toy
    (submission / f"c1{suffix}").write_bytes(SAME[form])
    result = scanjudge.evaluate(submission, truth)
    assert_clean(result)
    assert result.notices == []


@pytest.mark.parametrize("notice", NOTED)
def test_same_scores_with_a_notice(notice, toy):
    truth, submission = toy
    (submission / "c1.nii").write_bytes(NOTED[notice])
    result = scanjudge.evaluate(submission, truth)
    assert_clean(result)
    assert any(notice in line for line in result.notices)


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message, toy):
    truth, submission = toy
    (submission / "c1.nii.gz").write_bytes(REFUSED[message])
    with pytest.raises(SubmissionError, match=f"c1.nii.gz: .*{message}"):
        scanjudge.evaluate(submission, truth)


@pytest.mark.parametrize("absolute", [False, True])
def test_header_that_points_at_the_reference(absolute, toy):
    truth, submission = toy
    (truth / "c1.raw").write_bytes(REFERENCE.T.tobytes())
    (submission / "c1.mha").write_bytes(mha(data=b"", target=truth / "c1.raw" if absolute else "../truth/c1.raw"))
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(submission / "c1.mha")).T, REFERENCE)
    with pytest.raises(SubmissionError, match="points to another file"):
        scanjudge.evaluate(submission, truth)


@pytest.mark.parametrize("shear", [0.001, 0.1])
def test_shear(shear, toy):
    truth, submission = toy
    for folder, array in ((truth, REFERENCE), (submission, PREDICTION)):
        (folder / "c1.nii.gz").write_bytes(patched((252, "h", 0), (284, "f", shear), data=stored(array)))
    result = scanjudge.evaluate(submission, truth)
    assert_clean(result, 1e-5 if shear < 0.01 else 0.02)
    assert result.scores["Dice_WT"] == pytest.approx(CLEAN["Dice_WT"], abs=1e-6)
    assert any("distances ignore the shear" in line for line in result.notices) == (shear > 0.01)


def test_settings_that_admit_a_lost_header_and_old_labels(toy):
    truth, submission = toy
    write_task(truth, "segmentation", **GLIOMA, geometry="trust_reference", label_map={4: 3})
    save(submission / "c1.nii", np.where(PREDICTION == 3, 4, PREDICTION).astype(np.uint8), np.eye(4))
    result = scanjudge.evaluate(submission, truth)
    assert_clean(result)
    assert "trusted" in result.notices[0]


def test_every_axis_order_format_type_and_packaging(tmp_path):
    rng = np.random.default_rng(0)
    oblique = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, -0.2, 0.1)) @ TOY_AFFINE
    suffixes, types = [".mha", ".nii", ".nii.gz", ".nrrd"], ["u1", "i2", "u2", "i4", "f4", "f8", "u8"]
    orders = list(itertools.product(itertools.permutations(range(3)), itertools.product((0, 1), repeat=3)))
    for n, order in enumerate(orders):
        affine, folder = oblique if n % 2 else TOY_AFFINE, tmp_path / str(n)
        truth = write_task(folder / "truth", "segmentation", **GLIOMA)
        save(truth / f"c1{rng.choice(suffixes)}", *reorder(REFERENCE, affine, *orders[rng.integers(48)]))
        turned = reorder(PREDICTION.astype(rng.choice(types)), affine, *order)
        save(folder / "input" / f"c1{suffixes[n // 2 % 4]}", *turned, compress=bool(rng.integers(2)))
        submission = (
            zip_folder(folder / "input", folder / "s.zip", int(rng.choice([0, 8, 12, 14])))
            if n % 3
            else folder / "input"
        )
        assert_clean(scanjudge.evaluate(submission, truth))


def test_one_slice_is_a_2d_image(toy):
    truth, submission = toy
    save(truth / "c1.nii.gz", REFERENCE[:, :, 5:6])
    save(submission / "c1.mha", PREDICTION[:, :, 5:6])
    for task in ({}, {"mode": "2d"}):
        write_task(truth, "segmentation", task, **GLIOMA, surface="pooled")
        scores = scanjudge.evaluate(submission, truth).scores
        assert scores["Dice_WT"] == pytest.approx(0.7)
        assert scores["HD95_WT"] == pytest.approx(1.10, abs=0.005)  # MedPy's, in 2D


def palette_png(path, array):
    picture = Image.fromarray(array)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    picture.save(path.with_suffix(".png"))


PICTURES = {
    "PNG": lambda path, array: Image.fromarray(array).save(path.with_suffix(".png")),
    "16-bit PNG": lambda path, array: Image.fromarray(array.astype(np.uint16)).save(path.with_suffix(".PNG")),
    "palette PNG": palette_png,
    "TIFF": lambda path, array: tifffile.imwrite(path.with_suffix(".tif"), array.astype(">i4"), compression="zlib"),
    "LZW TIFF": lambda path, array: Image.fromarray(array).save(path.with_suffix(".tiff"), compression="tiff_lzw"),
    "MetaImage": lambda path, array: sitk.WriteImage(sitk.GetImageFromArray(array), path.with_suffix(".mha")),
}


@pytest.mark.parametrize("form", PICTURES)
def test_pictures(form, tmp_path):
    truth = write_task(tmp_path / "truth", "segmentation", {"mode": "2d"}, **GLIOMA, spacing_mm=[0.5, 1])
    Image.fromarray(REFERENCE[:, :, 5]).save(truth / "c1.png")
    (tmp_path / "input").mkdir()
    PICTURES[form](tmp_path / "input/c1", np.ascontiguousarray(PREDICTION[:, :, 5]))
    expected = scanjudge.metrics.score_regions(
        REFERENCE[:, :, 5], PREDICTION[:, :, 5], (0.5, 1), GLIOMA["eval_regions"]
    )
    assert scanjudge.evaluate(tmp_path / "input", truth).details["tasks"]["truth"]["per_case"]["c1"] == expected

    (file,) = (tmp_path / "input").iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(SubmissionError, match=r"truncated|damaged"):
        scanjudge.evaluate(tmp_path / "input", truth)


def test_colour_picture_is_refused(tmp_path):
    truth = write_task(tmp_path / "truth", "segmentation", **GLIOMA)
    Image.fromarray(REFERENCE[:, :, 5]).save(truth / "c1.png")
    Image.fromarray(REFERENCE[:, :, 5, None] * np.uint8([1, 1, 0])).save(tmp_path / "c1.png")
    with pytest.raises(SubmissionError, match="3 channels"):
        scanjudge.evaluate(tmp_path / "c1.png", truth)


def test_a_damaged_reference_is_the_challenges_fault_even_under_worst(toy):
    truth, submission = toy
    (truth / "c1.nii.gz").write_bytes(PACKED[:-30])
    save(submission / "c1.mha", PREDICTION)
    with pytest.raises(ChallengeError, match=r"ground truth is at fault.*truncated"):
        scanjudge.evaluate(submission, truth, on_missing="worst")
