"""An image on a reference's grid: headers that can be read two ways, cropped segmentations, and resampling."""

from collections import namedtuple

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

import scanjudge
from image_writers import simpleitk_image
from scanjudge.core.errors import BadFileError
from scanjudge.io.images import read_header
from scanjudge.io.placement import ReferenceGrid, read_on_grid
from scanjudge.io.source import Source
from support import GLIOMA, TOY_AFFINE, reorder, save, toy_pair, write_task

REFERENCE, PREDICTION = toy_pair()
MIRRORED = reorder(REFERENCE, TOY_AFFINE, (0, 1, 2), (1, 0, 0))[1]
SHEARED = TOY_AFFINE + 0.05 * np.outer(np.eye(4)[1], np.eye(4)[2])
OnGrid = namedtuple("OnGrid", "values_ijk notices")


def two_way(path, array, sform, qform, code=2, pixdim=None, unit="mm"):
    header = nib.Nifti1Header()
    header.set_data_shape(array.shape)
    header.set_data_dtype(array.dtype)
    header.set_sform(sform, code)
    header.set_qform(qform, 1)
    header.set_xyzt_units(unit)
    header["vox_offset"] = 352
    if pixdim:
        header["pixdim"][1:4] = pixdim
    path.write_bytes(header.binaryblock + bytes(4) + array.T.tobytes())
    return path


def on_grid(prediction, reference, geometry="strict", **options):
    grid = ReferenceGrid.of(read_header(Source.of(reference)), geometry)
    return OnGrid(*read_on_grid(Source.of(prediction), grid, **options))


MICRONS = np.diag([1e3, 1e3, 1e3, 1]) @ TOY_AFFINE
HEADERS = {
    "mirrored qform": {"sform": TOY_AFFINE, "qform": MIRRORED},
    "moved qform": {"sform": TOY_AFFINE, "qform": TOY_AFFINE + 7 * np.outer(np.eye(4)[0], np.eye(4)[3])},
    "shear": {"sform": SHEARED, "qform": SHEARED},
    "placeholder sform": {"sform": np.eye(4), "qform": TOY_AFFINE},
    "placeholder sform of the scanner": {"sform": np.eye(4), "qform": TOY_AFFINE, "code": 1},
    "placeholder pixdim": {"sform": TOY_AFFINE, "qform": TOY_AFFINE, "pixdim": (1, 1, 1)},
    "micrometres": {"sform": MICRONS, "qform": MICRONS, "unit": "micron"},
}


@pytest.mark.parametrize("geometry", ["strict", "trust_reference", "resample"])
@pytest.mark.parametrize("header", HEADERS)
def test_every_way_of_copying_a_header_matches_voxel_for_voxel(header, geometry, tmp_path):
    reference = two_way(tmp_path / "reference.nii", REFERENCE, **HEADERS[header])
    assert read_header(Source.of(reference)).grid.spacing_mm == pytest.approx((0.5, 1, 2.5), rel=1e-3)
    copied, loaded = sitk.GetImageFromArray(PREDICTION.T), nib.load(reference)
    copied.CopyInformation(sitk.ReadImage(reference))
    for name in ("a.nii.gz", "b.mha", "c.nrrd"):
        sitk.WriteImage(copied, tmp_path / name)
    nib.save(nib.Nifti1Image(PREDICTION, loaded.affine), tmp_path / "d.nii")
    nib.save(nib.Nifti1Image(PREDICTION, loaded.affine, loaded.header), tmp_path / "e.nii")
    for path in tmp_path.glob("?.*"):
        assert np.array_equal(on_grid(path, reference, geometry).values_ijk, PREDICTION), path.name


def test_readings_that_put_the_voxels_in_different_places_are_refused(tmp_path):
    two_ways = two_way(tmp_path / "two.nii", PREDICTION, MIRRORED, TOY_AFFINE)
    turned = save(tmp_path / "turned.nii", *reorder(PREDICTION, TOY_AFFINE, (2, 1, 0), (0, 0, 0)))
    for pair in ((two_ways, save(tmp_path / "plain.mha", REFERENCE)), (turned, two_ways)):
        with pytest.raises(BadFileError, match="can be read two ways, and they put the voxels in different places"):
            on_grid(*pair)


def segmentation(path, array, corner=(0, 0, 0), **pairs):
    steps, layered = np.diag([-0.5, -1, 2.5]), array.ndim == 4
    fields = {
        "space": "LPS",
        "space directions": np.vstack([[np.nan] * 3, steps]) if layered else steps,
        "space origin": (100, -50, 20) + steps @ corner,
        "kinds": ["list"] * layered + ["domain"] * 3,
        "Segmentation_ReferenceImageExtentOffset": " ".join(f"{at:.0f}" for at in corner),
    }
    nrrd.write(str(path), array, fields | pairs)
    return path


def test_a_cropped_segmentation_must_be_whole_voxels_of_the_grid(tmp_path):
    reference, part = save(tmp_path / "reference.nii", REFERENCE), PREDICTION[6:22, 5:18, 4:11]
    values, (notice,) = on_grid(segmentation(tmp_path / "c1.seg.nrrd", part, (6, 5, 4)), reference)
    assert np.array_equal(values, PREDICTION)
    assert "cropped" in notice.cause
    for corner in ((6.4, 5, 4), (9, 5, 4), (-1, 5, 4)):
        with pytest.raises(BadFileError, match="shape differs"):
            on_grid(segmentation(tmp_path / "c1.seg.nrrd", part, corner), reference)


def test_a_cropped_reference_is_restored_to_the_grid_that_it_names(tmp_path):
    whole = (
        "Smoothing factor|0.5|a&Reference image geometry|0.5;0;0;-100;0;1;0;50;0;0;2.5;20;0;0;0;1;0;23;0;19;0;11;|b&"
    )
    reference = segmentation(
        tmp_path / "c1.seg.nrrd", REFERENCE[4:14, 4:12, 3:8], (4, 4, 3), Segmentation_ConversionParameters=whole
    )
    assert np.array_equal(on_grid(reference, reference).values_ijk, REFERENCE)
    assert np.array_equal(on_grid(save(tmp_path / "c1.nii", PREDICTION), reference).values_ijk, PREDICTION)


@pytest.mark.parametrize(("second_value", "message"), [(2, "different layers overlap"), (1, "have the same value")])
def test_layers_that_cannot_be_merged(second_value, message, tmp_path):
    layers = np.stack([PREDICTION > 0, (PREDICTION == 3) * second_value]).astype(np.uint8)
    values = {"Segment0_LabelValue": "1", "Segment1_LabelValue": str(second_value)}
    with pytest.raises(BadFileError, match=f"{message}. In Slicer"):
        on_grid(segmentation(tmp_path / "c1.seg.nrrd", layers, **values), save(tmp_path / "c1.nii", REFERENCE))


def test_resampling_undoes_a_finer_cropped_and_turned_grid(tmp_path):
    finer = np.kron(PREDICTION[6:], np.ones((3, 3, 1), np.uint8))
    affine = TOY_AFFINE @ nib.affines.from_matvec(np.diag([1 / 3, 1 / 3, 1]), (6 - 1 / 3, -1 / 3, 0))
    pair = save(tmp_path / "c1.mha", *reorder(finer, affine, (1, 2, 0), (1, 0, 1))), save(tmp_path / "r.nii", REFERENCE)
    values, (notice,) = on_grid(*pair, "resample")
    assert np.array_equal(values, PREDICTION)
    assert "resampled" in notice.cause
    for geometry in ("strict", "trust_reference"):
        with pytest.raises(BadFileError, match="shape differs"):
            on_grid(*pair, geometry)


def test_resampling_an_oblique_image_is_simpleitks_in_millimetres(tmp_path):
    noise = np.random.default_rng(0).integers(0, 9, (17, 19, 23), np.int16)
    oblique = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, -0.2, 0.1) * 1.13, (-101, 49, 21))
    expected = sitk.Resample(
        simpleitk_image(noise, oblique), simpleitk_image(REFERENCE, TOY_AFFINE), interpolator=sitk.sitkNearestNeighbor
    )
    values, _ = on_grid(save(tmp_path / "c1.mha", noise, oblique), save(tmp_path / "r.mha", REFERENCE), "resample")
    assert np.array_equal(values, sitk.GetArrayFromImage(expected).T)
    assert values.any()


def test_a_header_in_doubt_is_not_resampled(tmp_path):
    plain = save(tmp_path / "plain.nii", REFERENCE)
    far = nib.affines.from_matvec(np.eye(3), (0, 0, 40)) @ TOY_AFFINE
    for prediction, reference, message in (
        (save(tmp_path / "lost.nii", PREDICTION, np.eye(4)), plain, "header was lost"),
        (save(tmp_path / "far.nii", PREDICTION, far), plain, "mostly outside"),
        (
            save(tmp_path / "cut.nii", PREDICTION[:-1]),
            two_way(tmp_path / "r.nii", REFERENCE, TOY_AFFINE, MIRRORED),
            "two",
        ),
    ):
        with pytest.raises(BadFileError, match=message):
            on_grid(prediction, reference, "resample")


def test_check_knows_what_evaluate_does_about_grids(tmp_path, caplog):
    truth, submission = write_task(tmp_path / "truth", "segmentation", **GLIOMA, geometry="resample"), tmp_path / "in"
    two_way(truth / "c1.nii", REFERENCE, TOY_AFFINE, MIRRORED)
    save(submission / "c1.mha", PREDICTION, MIRRORED)
    save(truth / "c2.nii", REFERENCE)
    save(submission / "c2.mha", PREDICTION[:-1])
    scanjudge.init(truth)
    assert scanjudge.check(submission, truth / "participants") == {"truth": 2}
    assert "c2: image was resampled" in caplog.text
    assert scanjudge.evaluate(submission, truth).scores["Dice_WT"] == pytest.approx(0.554455, abs=1e-6)


PLANE = PREDICTION[:, :, 5]


def flat(path, axis, spacing_mm=(0.5, 2)):
    """`PLANE` in 2D, or with an axis of length 1 put in at `axis`."""
    array = PLANE if axis is None else np.expand_dims(PLANE, axis)
    steps = np.insert(np.array(spacing_mm, float), 2 if axis is None else axis, 1)
    nib.save(nib.Nifti1Image(array, np.diag([*steps, 1])), path)
    return path


@pytest.mark.parametrize("reference_axis", [None, 0, 1, 2])
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_a_slice_is_the_same_whichever_axis_has_length_1(axis, reference_axis, tmp_path):
    reference = flat(tmp_path / "reference.nii", reference_axis)
    assert np.array_equal(on_grid(flat(tmp_path / "c1.nii", axis), reference).values_ijk.squeeze(), PLANE)
    other = flat(tmp_path / "c1.nii", axis, (2, 0.5))
    with pytest.raises(BadFileError, match="spacing differs"):
        on_grid(other, reference)
    assert np.array_equal(on_grid(other, reference, "trust_reference").values_ijk.squeeze(), PLANE)


def test_a_flipped_slice_is_turned_back(tmp_path):
    affine = nib.affines.from_matvec(np.diag([-0.5, 2, 1]), (0.5 * (len(PLANE) - 1), 0, 0))
    nib.save(nib.Nifti1Image(PLANE[::-1], affine), tmp_path / "c1.nii")
    assert np.array_equal(on_grid(tmp_path / "c1.nii", flat(tmp_path / "reference.nii", 0)).values_ijk[0], PLANE)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_tiff_with_an_axis_of_length_1_is_a_picture(axis, tmp_path):
    tifffile.imwrite(tmp_path / "reference.tif", PLANE)
    tifffile.imwrite(tmp_path / "c1.tif", np.expand_dims(PLANE, axis), photometric="minisblack")
    assert np.array_equal(on_grid(tmp_path / "c1.tif", tmp_path / "reference.tif").values_ijk[:, :, 0], PLANE.T)


def test_a_tiff_may_leave_out_the_references_spacing_but_not_contradict_it(tmp_path):
    def picture(name, **options):
        tifffile.imwrite(tmp_path / name, PLANE, **options)
        return tmp_path / name

    reference = picture("reference.tif", imagej=True, resolution=(2, 2), metadata={"unit": "mm"})
    for options in ({}, {"resolution": (72, 72)}, {"resolution": (20, 20), "resolutionunit": "centimeter"}):
        assert np.array_equal(on_grid(picture("c1.tif", **options), reference).values_ijk[:, :, 0], PLANE.T)
    with pytest.raises(BadFileError, match=r"spacing differs.* 0\.25x0\.25 mm.* 0\.5x0\.5 mm"):
        on_grid(picture("c1.tif", resolution=(40, 40), resolutionunit="centimeter"), reference)


@pytest.mark.parametrize("geometry", ["strict", "trust_reference", "resample"])
def test_slicers_one_voxel_of_background_is_empty_wherever_it_lies(geometry, tmp_path):
    reference, voxel = save(tmp_path / "reference.nii", REFERENCE), np.zeros((1, 1, 1), np.uint8)
    path = segmentation(tmp_path / "c1.seg.nrrd", voxel, (900.5, 0, 0), Segment0_Name="lesion")
    assert np.array_equal(on_grid(path, reference, geometry).values_ijk, REFERENCE * 0)
    with pytest.raises(BadFileError, match="states no grid"):
        on_grid(reference, path)
    with pytest.raises(BadFileError, match="reference's grid"):
        on_grid(segmentation(path, voxel + 1, (900.5, 0, 0)), reference, geometry)
    assert np.argwhere(on_grid(segmentation(path, voxel + 1, (3, 4, 5)), reference).values_ijk).tolist() == [[3, 4, 5]]


def test_an_empty_reference_from_slicer_has_the_grid_that_it_names(tmp_path):
    whole = "Reference image geometry|0.5;0;0;-100;0;1;0;50;0;0;2.5;20;0;0;0;1;0;23;0;19;0;11;|b&"
    fields = {"space directions": np.eye(3), "Segmentation_ConversionParameters": whole}
    reference = segmentation(tmp_path / "c1.seg.nrrd", np.zeros((1, 1, 1), np.uint8), **fields)
    assert np.array_equal(on_grid(reference, reference).values_ijk, REFERENCE * 0)
    assert np.array_equal(on_grid(save(tmp_path / "c1.nii", PREDICTION), reference).values_ijk, PREDICTION)
