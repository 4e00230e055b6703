"""Fields in millimetres against SimpleITK's own DisplacementFieldTransform, on oblique and differing grids."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import scanjudge
from scanjudge.core.errors import ChallengeError, SubmissionError
from support import write_task


def placed(array_ijk, rng, flip):
    ndim = array_ijk.ndim
    rotation = Rotation.from_rotvec(rng.normal(0, 0.3, 3) * (ndim == 3, ndim == 3, 1)).as_matrix()[:ndim, :ndim]
    rotation[:, 0] *= -1 if flip else 1
    spacing = rng.uniform(0.9, 1.6, ndim)
    image = sitk.GetImageFromArray(array_ijk.T)
    image.SetSpacing(spacing)
    image.SetDirection(rotation.ravel())
    image.SetOrigin(30 - rotation @ (spacing * array_ijk.shape) / 2)
    return image


def write_pair(root, seed, ndim=3, units="lps_mm"):
    """Returns the field, and the scores that SimpleITK gives it."""
    rng = np.random.default_rng(seed)
    shapes = (15, 13, 11)[:ndim], (12, 14, 13)[:ndim]
    fixed, moving = (placed(rng.integers(0, 3, s).astype(np.uint8), rng, flip) for flip, s in enumerate(shapes))
    vectors = ndimage.gaussian_filter(rng.normal(0, 9, (*shapes[0][::-1], ndim)), [2] * ndim + [0]) + rng.normal(
        size=ndim
    )
    field = sitk.GetImageFromArray(vectors, isVector=True)
    field.CopyInformation(fixed)
    transform = sitk.DisplacementFieldTransform(sitk.Image(field))

    at = [rng.uniform(-0.45, np.subtract(shape, 0.55), (20, ndim)) for shape in shapes]
    images = {"a": fixed, "b": moving}
    points = [
        np.array([image.TransformContinuousIndexToPhysicalPoint(index) for index in indices])
        for image, indices in zip(images.values(), at, strict=True)
    ]
    truth = write_task(root / "truth", "registration", landmark_units=units)
    (truth / "pairs.csv").write_text("fixed,moving\na,b\n")
    for folder in (truth / "labels", truth / "landmarks", root / "entry"):
        folder.mkdir()
    for (name, image), indices, lps in zip(images.items(), at, points, strict=True):
        sitk.WriteImage(image, truth / f"labels/{name}.mha")
        table = {"lps_mm": lps, "ras_mm": lps * (-1, -1, 1)[:ndim], "voxels": indices, "voxels_from_1": indices + 1}
        np.savetxt(truth / f"landmarks/{name}.txt", table[units])

    warped = sitk.Resample(moving, fixed, transform, sitk.sitkNearestNeighbor)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed, warped)
    moved = np.array([transform.TransformPoint(point) for point in points[0]])

    def determinant(index):
        ends = [
            [fixed.TransformIndexToPhysicalPoint((index + sign * step).tolist()) for step in np.eye(ndim, dtype=int)]
            for sign in (1, -1)
        ]
        after = np.array([[transform.TransformPoint(point) for point in side] for side in ends])
        return np.linalg.det(after[0] - after[1]) / np.linalg.det(np.subtract(*ends))

    inner = [determinant(np.add(index, 2)) for index in np.ndindex(*np.subtract(shapes[0], 4))]
    return field, {
        "TRE": np.linalg.norm(moved - points[1], axis=1).mean(),
        "Dice": (overlap.GetDiceCoefficient(1) + overlap.GetDiceCoefficient(2)) / 2,
        "SDlogJ": np.log(np.clip(inner, 1e-9, None)).std(),
    }


def scores(root, keys=()):
    (task,) = scanjudge.evaluate(root / "entry", root / "truth", workers=1).tasks.values()
    return {key: task.scores[key] for key in keys}


@pytest.mark.parametrize(
    ("name", "ndim", "units"),
    [
        ("a_b.nii.gz", 3, "lps_mm"),
        ("a_b_1Warp.nii.gz", 3, "ras_mm"),
        ("a_b/deformationField.mhd", 3, "voxels"),
        ("a_bcomptx.nii.gz", 3, "lps_mm"),
        ("disp_a_b.nrrd", 3, "voxels_from_1"),
        ("a_b.nii.gz", 2, "lps_mm"),
        ("a_b.nrrd", 2, "voxels_from_1"),
    ],
)
def test_scores_are_simpleitks(name, ndim, units, tmp_path):
    field, expected = write_pair(tmp_path, len(name), ndim, units)
    (tmp_path / "entry" / name).parent.mkdir(exist_ok=True)
    sitk.WriteImage(field, tmp_path / "entry" / name)
    assert scores(tmp_path, expected) == pytest.approx(expected, abs=1e-5)


def test_a_field_may_be_stored_in_another_order_of_axes(tmp_path):
    field, expected = write_pair(tmp_path, 1)
    sitk.WriteImage(sitk.PermuteAxes(field[::-1], (2, 0, 1)), tmp_path / "entry/a_b.mha")
    assert scores(tmp_path, expected) == pytest.approx(expected, abs=1e-5)


def test_the_intent_for_displacements_has_ras_vectors(tmp_path):
    field, expected = write_pair(tmp_path, 2)
    path = tmp_path / "entry/a_b.nii.gz"
    sitk.WriteImage(field, path)
    lps = nib.load(path)
    ras = nib.Nifti1Image(lps.get_fdata() * (-1, -1, 1), lps.affine)
    ras.header.set_intent("displacement vector")
    ras.to_filename(path)
    assert sitk.GetArrayFromImage(sitk.ReadImage(path)) == pytest.approx(sitk.GetArrayFromImage(field))
    assert scores(tmp_path, expected) == pytest.approx(expected, abs=1e-5)

    in_4d = nib.Nifti1Image(ras.get_fdata()[:, :, :, 0], lps.affine)
    in_4d.header.set_intent("displacement vector")
    in_4d.to_filename(path)
    assert scores(tmp_path, expected) == pytest.approx(expected, abs=1e-5)

    ras.header.set_intent("vector", name="NREG_TRANS")
    ras.to_filename(path)
    with pytest.raises(SubmissionError, match="do not follow ITK's convention"):
        scores(tmp_path)


def test_a_field_on_another_grid_is_refused(tmp_path):
    field, _ = write_pair(tmp_path, 3)
    field.SetOrigin((0, 0, 0))
    sitk.WriteImage(field, tmp_path / "entry/a_b.mha")
    with pytest.raises(SubmissionError, match="origin differs"):
        scores(tmp_path)


def test_a_warp_of_ants_without_its_affine_step_is_refused(tmp_path):
    field, _ = write_pair(tmp_path, 3)
    sitk.WriteImage(field, tmp_path / "entry/a_b_1Warp.nii.gz")
    sitk.WriteImage(field, tmp_path / "entry/a_b_1InverseWarp.nii.gz")
    sitk.WriteTransform(sitk.AffineTransform(3), tmp_path / "entry/a_b_0GenericAffine.mat")
    with pytest.raises(SubmissionError, match="lacks the affine step"):
        scores(tmp_path)


def test_one_map_has_one_score_in_voxels_and_in_millimetres(tmp_path):
    field, _ = write_pair(tmp_path, 4)
    spec = tmp_path / "truth/eval_spec.yaml"
    write_task(
        spec.parent,
        "registration",
        landmark_units="lps_mm",
        field_units="by_file",
        jacobian_offset=3,
        metrics=["dice", "sdlogj", "ndv"],
    )
    sitk.WriteImage(field, tmp_path / "entry/a_b.mha")
    expected = scores(tmp_path, ["Dice", "SDlogJ", "NDV"])
    (tmp_path / "entry/a_b.mha").unlink()
    moving, in_voxels = sitk.ReadImage(tmp_path / "truth/labels/b.mha"), np.zeros((*field.GetSize(), 3))
    for index in np.ndindex(*field.GetSize()):
        target = np.add(field.TransformIndexToPhysicalPoint(index), field[index])
        in_voxels[index] = np.subtract(moving.TransformPhysicalPointToContinuousIndex(target), index)
    np.save(tmp_path / "entry/a_b.npy", in_voxels)
    assert scores(tmp_path, expected) == pytest.approx(expected, abs=1e-5)
    spec.write_text(spec.read_text() + "\njacobian_frame: indices\n")
    assert scores(tmp_path, ["NDV"])["NDV"] > 50


@pytest.mark.parametrize("header", ["i j k", "R A S", "x_vox y_vox z_vox"])
def test_a_header_may_not_contradict_the_landmarks_unit(header, tmp_path):
    field, expected = write_pair(tmp_path, 2)
    sitk.WriteImage(field, tmp_path / "entry/a_b.mha")
    table = tmp_path / "truth/landmarks/a.txt"
    rows = table.read_text()
    table.write_text(f"L P S\n{rows}")
    assert scores(tmp_path, expected) == pytest.approx(expected, abs=1e-5)
    table.write_text(f"{header}\n{rows}")
    with pytest.raises(ChallengeError, match="contradicts `landmark_units: lps_mm`"):
        scores(tmp_path)
