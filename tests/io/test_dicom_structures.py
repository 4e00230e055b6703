"""DICOM SEG and RTSTRUCT as masks on a grid."""

import logging
import subprocess
import sys
import tracemalloc
import warnings
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation
from skimage.measure import points_in_poly

from dicom_writers import (
    FRAME,
    PATIENT_ID,
    PATIENT_NAME,
    save_dataset,
    write_contours,
    write_rtstruct,
    write_seg,
    write_series,
)
from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.limits import Limits
from scanjudge.io.grid import Grid, Reordering, same_grid
from scanjudge.io.images import image_at, read_header
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source, list_zip
from scanjudge.io.structures import Structure, covering, holds_structures, read_structures
from support import ROOT, save, zip_folder

SHAPE = (21, 17, 9)  # a frame's bits fill no whole number of bytes
UPRIGHT = np.array([[-0.7, 0, 0, 90.1], [0, -1.1, 0, 50.3], [0, 0, 2.5, -420.7], [0, 0, 0, 1]])
OBLIQUE = UPRIGHT.copy()
OBLIQUE[:3, :3] = Rotation.from_euler("xyz", (21, -13, 34), degrees=True).as_matrix() @ UPRIGHT[:3, :3]
LIVER, TUMOUR = np.zeros((2, *SHAPE), bool)
LIVER[2:18, 1:14, [2, 3, 6]] = True
LIVER[5:14, 4:11, 3] = False  # a hole
LIVER[8:11, 6:8, 3] = True  # with an island
TUMOUR[0:7, 9:17, 3:5] = True  # it overlaps the liver, and touches two edges
MASKS = {"liver": LIVER, "tumour": TUMOUR}
APART = {"liver": LIVER & ~TUMOUR, "tumour": TUMOUR}
WRITERS = pytest.mark.parametrize("write", [write_seg, write_rtstruct])
SAMPLES = ROOT / "tests/data/dicom"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "c1.dcm"


def grid(affine=UPRIGHT, shape=SHAPE):
    return Grid.placed(shape, 3, affine[:3, :3], affine[:3, 3])


def read(path, on=None, limits=Limits()):  # noqa: B008
    reference = on if isinstance(on, ReferenceGrid) else ReferenceGrid(on or grid())
    found = read_structures(path if isinstance(path, Source) else Source.of(path), limits)
    found.check(reference)
    return {structure.name: found.mask(structure, reference) for structure in found.structures}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, mask in expected.items():
        assert found[name].dtype == bool
        assert np.array_equal(found[name], mask), name


def edited(path, edit):
    dataset = pydicom.dcmread(path)
    with warnings.catch_warnings(action="ignore"):
        edit(dataset)
        return save_dataset(path, dataset)


def square(low, high, k=1.0):
    return [(low, low, k), (high, low, k), (high, high, k), (low, high, k)]


def block(low, high):
    mask = np.zeros(SHAPE, bool)
    mask[low : high + 1, low : high + 1, 1] = True
    return mask


def drawn(file, *contours, **options):
    return read(write_contours(file, {"roi": contours}, UPRIGHT, **options))["roi"]


@WRITERS
@pytest.mark.parametrize("affine", [UPRIGHT, OBLIQUE], ids=["upright", "oblique"])
def test_masks_come_back_on_any_order_of_axes(file, write, affine):
    write(file, MASKS, affine)
    for order in (Reordering(), Reordering((2, 0, 1), (True, False, True)), Reordering((1, 0, 2), (True, True, False))):
        expected = {name: order.apply(mask) for name, mask in MASKS.items()}
        assert_same(read(file, grid(affine).reordered(order)), expected)


@WRITERS
def test_a_file_is_known_by_its_content_also_in_a_zip(tmp_path, write):
    write(tmp_path / "entry/1.2.3", MASKS, UPRIGHT)
    zip_folder(tmp_path / "entry", tmp_path / "entry.zip", 0)
    (member,) = list_zip(tmp_path / "entry.zip", Limits()).files
    assert holds_structures(member)
    assert_same(read(member), MASKS)
    save(tmp_path / "c1.nii", LIVER.astype(np.uint8))
    write_series(tmp_path, np.zeros(SHAPE), UPRIGHT)
    assert not any(holds_structures(Source.of(tmp_path / name)) for name in ("entry.zip", "c1.nii", "CT000.dcm", "no"))


@WRITERS
def test_a_grid_may_be_larger_or_smaller_while_it_holds_the_masks(file, write):
    write(file, MASKS, OBLIQUE)
    larger = grid(OBLIQUE).window((-3, -2, -1), (30, 20, 12))
    assert_same(read(file, larger), {name: np.pad(mask, ((3, 6), (2, 1), (1, 2))) for name, mask in MASKS.items()})
    smaller = grid(OBLIQUE).window((0, 1, 2), (18, 16, 5))
    assert_same(read(file, smaller), {name: mask[:18, 1:, 2:7] for name, mask in MASKS.items()})
    for corner, shape in (((0, 1, 2), (17, 16, 5)), ((0, 2, 2), (18, 15, 5)), ((0, 1, 3), (18, 16, 4))):
        with pytest.raises(BadFileError, match=r"reaches outside the reference's grid \(structure 'liver'"):
            read(file, grid(OBLIQUE).window(corner, shape))


@WRITERS
def test_the_frame_of_reference_is_compared_with_a_series(tmp_path, file, write):
    series = write_series(tmp_path / "ct", np.zeros(SHAPE), OBLIQUE)
    reference = ReferenceGrid.of(read_header(image_at("ct", series)))
    assert_same(read(write(file, MASKS, OBLIQUE), reference), MASKS)
    with pytest.raises(BadFileError, match="another frame of reference") as refusal:
        read(write(file, MASKS, OBLIQUE, f"{FRAME}7"), reference)
    assert FRAME not in str(refusal.value) + reference.frame_of_reference


@WRITERS
def test_a_tilted_gantry_is_followed(tmp_path, file, write):
    tilted = UPRIGHT.copy()
    tilted[1, 2] = 0.6
    reference = ReferenceGrid.of(read_header(image_at("ct", write_series(tmp_path / "ct", np.zeros(SHAPE), tilted))))
    assert_same(read(write(file, MASKS, tilted), reference), MASKS)


@WRITERS
def test_an_image_that_lies_in_no_one_place_takes_no_structures(file, write):
    write(file, MASKS, UPRIGHT)
    with pytest.raises(BadFileError, match="states no position"):
        read(file, Grid(SHAPE))
    with pytest.raises(BadFileError, match="can be read two ways"):
        read(file, ReferenceGrid(grid(), (grid().window((0, 0, 1), SHAPE),)))


@WRITERS
def test_every_cut_is_refused(file, write):
    data = write(file, {"tumour": TUMOUR}, UPRIGHT).read_bytes()
    for size in [*range(0, len(data), 23), *range(len(data) - 20, len(data))]:
        file.write_bytes(data[:size])
        with pytest.raises(BadFileError):
            read(file)


@WRITERS
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
    ],
)
@pytest.mark.parametrize("is_delimited", [False, True])
def test_each_encoding_of_the_dataset(file, write, syntax, is_delimited):
    dataset = pydicom.dcmread(write(file, MASKS, UPRIGHT))
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = is_delimited
            for item in element:
                item.is_undefined_length_sequence_item = is_delimited
    dataset.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(file, dataset, implicit_vr=syntax.is_implicit_VR, little_endian=syntax.is_little_endian)
    assert_same(read(file), MASKS)


@WRITERS
def test_nothing_tells_who_the_patient_is(file, write, caplog):
    names = {f"{PATIENT_ID}_liver": LIVER, "GTV marigold QUILLFEATHER 2": TUMOUR}
    data = write(file, names, UPRIGHT).read_bytes()
    assert list(read(file)) == ["liver", "GTV 2"]
    caplog.set_level(logging.DEBUG)
    said = []
    # pydicom quotes a character set that it does not know, and a UID or a number that is none.
    for element in (b"\x08\0\x05\0", b"\x20\0\x52\0", b"\x28\0\x08\0", b"\x06\x30\x39\0"):
        edited(file, lambda dataset: setattr(dataset, "SpecificCharacterSet", "ISO_IR 100"))
        marked = file.read_bytes().replace(b"ISO_IR 100", PATIENT_NAME[:10].encode())
        at = max(marked.find(element), 0) + 8
        file.write_bytes(marked[:at] + PATIENT_NAME[:10].encode() + marked[at + 10 :])
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                said.append(repr(read_structures(Source.of(file))))
            except BadFileError as refusal:
                said += [str(refusal), str(refusal.__cause__)]
        assert (warned, caplog.text) == ([], "")
        file.write_bytes(data)
    assert not any(word in " ".join(said) for word in ("Quill", "Marigold", PATIENT_ID))


def test_a_patient_who_is_called_like_an_organ_changes_no_name(file):
    write_rtstruct(file, {"Lung_1": LIVER, "brain": TUMOUR}, UPRIGHT)
    for name, number in (("Lung^Phantom", "1"), ("Brain", "BRAIN"), ("", "")):
        edited(file, lambda dataset: dataset.update({"PatientName": name, "PatientID": number}))  # noqa: B023
        assert list(read(file)) == ["Lung_1", "brain"]


def test_limits_hold_before_memory_is_taken(file, monkeypatch):
    data = write_rtstruct(file, MASKS, UPRIGHT).read_bytes()
    many = b"\xfe\xff\0\xe0\0\0\0\0" * 500_002
    file.write_bytes(data + b"\x06\x30\x80\0" + len(many).to_bytes(4, "little") + many)
    with pytest.raises(LimitError, match="too many elements"):
        read(file)

    deflated = uid.DeflatedExplicitVRLittleEndian
    edited(write_rtstruct(file, MASKS, UPRIGHT), lambda d: setattr(d.file_meta, "TransferSyntaxUID", deflated))
    packer = zlib.compressobj(1, wbits=-15)
    megabyte = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    start = 144 + pydicom.dcmread(file).file_meta.FileMetaInformationGroupLength
    file.write_bytes(file.read_bytes()[:start] + megabyte * 300)
    tracemalloc.start()
    with pytest.raises(LimitError, match="expands past"):
        read(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6

    with pytest.raises(LimitError, match="more voxels than the limit"):
        read(write_seg(file, MASKS, UPRIGHT), limits=Limits(max_voxels=1000))
    monkeypatch.setattr("scanjudge.io.structures.rtstruct._MAX_CROSSINGS", 100)
    for contours in ([square(0, 16)] * 400, [square(0, 16) * 2]):
        with pytest.raises(LimitError, match="too many or too long"):
            drawn(file, *contours)


@WRITERS
def test_lack_of_memory_is_not_the_files_fault(file, write, monkeypatch):
    def wrapped(*_, **__):
        try:
            raise MemoryError
        except MemoryError as error:
            raise OSError("No tag to read") from error

    write(file, MASKS, UPRIGHT)
    monkeypatch.setattr("scanjudge.io.structures.datasets.read_dataset", wrapped)
    with pytest.raises(MemoryError):
        read(file)


def test_pydicom_is_imported_late():
    code = "import sys, scanjudge.io.structures; sys.exit('pydicom' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


# --- SEG


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ImplicitVRLittleEndian),
        ("FRACTIONAL", uid.ExplicitVRLittleEndian),
        ("FRACTIONAL", uid.RLELossless),
        ("LABELMAP", uid.ExplicitVRLittleEndian),
        ("LABELMAP", uid.ImplicitVRLittleEndian),
        ("LABELMAP", uid.RLELossless),
        ("LABELMAP", uid.JPEGLSLossless),
    ],
)
@pytest.mark.parametrize("omit", [True, False])
def test_each_kind_of_seg(file, kind, syntax, omit):
    masks = (APART if kind == "LABELMAP" else MASKS) | {"absent": np.zeros(SHAPE, bool)}
    write_seg(file, masks, OBLIQUE, kind=kind, transfer_syntax_uid=syntax, omit_empty_frames=omit)
    assert_same(read(file, grid(OBLIQUE)), masks)
    found = read_structures(Source.of(file))
    assert found.structures == (("liver", 1), ("tumour", 2), ("absent", 3))
    whole = grid(OBLIQUE).window((0, 0, 2), (21, 17, 5)) if omit else grid(OBLIQUE)
    assert same_grid(whole, found.grid)


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLosslessSV1])
def test_other_jpegs(file, kind, syntax):
    def compress(dataset):
        if syntax == uid.JPEG2000Lossless:
            options = {"codecformat": "j2k", "reversible": True, "bitspersample": dataset.BitsAllocated}
            frames = [imagecodecs.jpeg2k_encode(frame, **options) for frame in dataset.pixel_array]
        else:
            frames = [imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1) for frame in dataset.pixel_array]
        dataset.PixelData = encapsulate(frames)
        dataset.file_meta.TransferSyntaxUID = syntax

    assert_same(read(edited(write_seg(file, APART, UPRIGHT, kind=kind), compress)), APART)
    with pytest.raises(BadFileError, match="a frame does not decode"):
        read(edited(file, lambda dataset: setattr(dataset, "Rows", 16)))
    with pytest.raises(BadFileError, match="can change its values"):
        read(edited(file, lambda dataset: setattr(dataset.file_meta, "TransferSyntaxUID", uid.JPEGBaseline8Bit)))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless])
def test_a_label_map_of_sixteen_bits(file, syntax):
    masks = {f"s{n}": np.arange(np.prod(SHAPE)).reshape(SHAPE) == 11 * n for n in range(260)}
    write_seg(file, masks, UPRIGHT, kind="LABELMAP", transfer_syntax_uid=syntax)
    found = read_structures(Source.of(file))
    assert np.array_equal(found.mask(Structure("s258", 259), ReferenceGrid(grid())), masks["s258"])


def test_a_jpeg_without_its_end(file):
    write_seg(file, APART, UPRIGHT, kind="LABELMAP", transfer_syntax_uid=uid.JPEGLSLossless)
    with pytest.raises(BadFileError, match="a frame breaks off"):
        read(edited(file, lambda d: setattr(d, "PixelData", d.PixelData.replace(b"\xff\xd9", b"\xff\x31"))))


def test_a_probability_is_no_mask(file):
    write_seg(file, {"liver": LIVER * 0.9}, UPRIGHT, kind="FRACTIONAL")
    with pytest.raises(BadFileError, match="probabilities or fractions, which are no mask"):
        read(file)


def test_a_seg_of_nothing_and_of_one_slice(file):
    for mask in (np.zeros(SHAPE, bool), block(2, 5)):
        with warnings.catch_warnings(action="ignore"):
            assert_same(read(write_seg(file, {"roi": mask}, UPRIGHT)), {"roi": mask})
    assert same_grid(grid().window((0, 0, 1), (21, 17, 1)), read_structures(Source.of(file)).grid)


def test_two_segs_are_covered_by_one_grid(tmp_path):
    first = write_seg(tmp_path / "a.dcm", {"roi": block(2, 5)}, UPRIGHT)
    flip = Reordering((0, 1, 2), (True, False, True))
    second = write_seg(tmp_path / "b.dcm", {"roi": flip.apply(TUMOUR)}, grid().reordered(flip).affine)
    both = covering([read_structures(Source.of(path)).grid for path in (first, second)])
    assert same_grid(grid().window((0, 0, 1), (21, 17, 4)), both)
    assert_same(read(second, both), {"roi": TUMOUR[:, :, 1:5]})


@pytest.mark.parametrize("affine", [UPRIGHT, OBLIQUE], ids=["upright", "oblique"])
def test_a_segs_grid_is_widened_for_contours_within_the_limits(tmp_path, file, affine):
    window = read_structures(Source.of(write_seg(tmp_path / "a.dcm", {"roi": block(2, 5)}, affine))).grid
    grids = [window, read_structures(Source.of(write_rtstruct(file, MASKS, affine))).extent]
    assert [mask.sum() for mask in read(file, covering(grids)).values()] == [LIVER.sum(), TUMOUR.sum()]
    with pytest.raises(LimitError):
        covering([window, window.window((90_000, 90_000, 0), SHAPE)])


def test_a_seg_whose_slices_may_be_any_distance_apart_has_no_grid(file):
    def unstated(dataset):
        del dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices

    assert read_structures(Source.of(edited(write_seg(file, MASKS, UPRIGHT), unstated))).grid.shape == (21, 17, 5)
    sparse = {"roi": LIVER & (np.arange(9) != 3)}
    assert read_structures(Source.of(edited(write_seg(file, sparse, UPRIGHT), unstated))).grid is None
    assert_same(read(file), sparse)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (grid().window((0.5, 0, 0), SHAPE), "frames lie off the voxels"),
        (grid().window((0, 0, 0.3), SHAPE), "frames lie off the voxels"),
        (grid(UPRIGHT @ np.diag([0.5, 0.5, 1, 1]), (42, 34, 9)), "spacing or orientation differs"),
        (grid(OBLIQUE), "spacing or orientation differs"),
        (grid(UPRIGHT @ np.diag([1, 1, 0.5, 1]), (21, 17, 18)), "slices are thicker"),
    ],
)
def test_a_seg_on_another_grid_is_refused_from_its_header(file, other, cause):
    with pytest.raises(BadFileError, match=cause):
        read_structures(Source.of(write_seg(file, MASKS, UPRIGHT))).check(ReferenceGrid(other))


def test_a_seg_is_resampled_if_the_task_says_so(file):
    finer = grid(UPRIGHT @ np.diag([1, 1, 1 / 3, 1])).window((0, 0, -1), (21, 17, 27))
    found = read(write_seg(file, MASKS, UPRIGHT), ReferenceGrid(finer, geometry="resample"))
    assert_same(found, {name: mask.repeat(3, axis=2) for name, mask in MASKS.items()})


def frame_of(dataset, n=0):
    return dataset.PerFrameFunctionalGroupsSequence[n]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: frame_of(d).update(frame_of(d, 1)), "two frames of one segment in one place"),
        (lambda d: d.SegmentSequence.pop(), "segment that is not listed"),
        (lambda d: setattr(d.SegmentSequence[1], "SegmentNumber", 1), "the same SegmentNumber"),
        (lambda d: d.PerFrameFunctionalGroupsSequence.pop(), "NumberOfFrames differs"),
        (lambda d: delattr(frame_of(d), "PlanePositionSequence"), "no PlanePositionSequence"),
        (lambda d: setattr(d, "PixelData", d.PixelData[:-4]), "truncated"),
        (lambda d: setattr(d, "PixelData", d.PixelData + bytes(4)), "more data than"),
    ],
)
def test_a_faulty_seg(file, edit, cause):
    with pytest.raises(BadFileError, match=cause):
        read(edited(write_seg(file, MASKS, UPRIGHT), edit))


# --- RTSTRUCT


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_contour_holds_the_centres_inside_it(file, axis):
    rng = np.random.default_rng(axis)
    sizes = np.delete(SHAPE, axis)
    polygons = [rng.uniform(-0.9, sizes - 0.1, (rng.integers(3, 12), 2)) for _ in range(30)]  # most cross themselves
    contours = {str(n): [np.insert(points, axis, 4, axis=1)] for n, points in enumerate(polygons)}
    found = read(write_contours(file, contours, OBLIQUE, digits=8), grid(OBLIQUE))
    centres = np.indices(sizes).reshape(2, -1).T
    for mask, points in zip(found.values(), polygons, strict=True):
        assert np.array_equal(mask.take(4, axis).ravel(), points_in_poly(centres, points))
        assert mask.sum() == mask.take(4, axis).sum()


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR"])
def test_noise_comes_back_from_contours_with_two_decimals(file, axis, kind):
    noise = {"noise": np.random.default_rng(0).random(SHAPE) < 0.6}
    assert_same(read(write_rtstruct(file, noise, OBLIQUE, axis=axis, kind=kind, digits=2), grid(OBLIQUE)), noise)


def test_several_contours_on_a_plane(file):
    outer, hole, island, beside = square(0.5, 12.5), square(2.5, 9.5), square(4.5, 6.5), square(10.5, 14.5)
    ring = block(1, 12) & ~block(3, 9)
    assert np.array_equal(drawn(file, island, hole[::-1], outer), ring | block(5, 6))
    assert np.array_equal(drawn(file, [*outer, outer[0], *hole, hole[0]]), ring)  # a keyhole
    assert np.array_equal(drawn(file, outer, hole, [*outer[1:], *outer[:2]], hole), ring)  # each given twice
    assert np.array_equal(drawn(file, outer, beside), block(1, 12) | block(11, 14))
    assert np.array_equal(drawn(file, outer, beside, kind="CLOSEDPLANAR_XOR"), block(1, 12) ^ block(11, 14))
    with pytest.raises(BadFileError, match="may or may not be a hole"):
        drawn(file, outer, [*hole[:2], (9.5, 5.5, 1), (13.5, 5.5, 1), (13.5, 6.5, 1), (9.5, 6.5, 1), *hole[2:]])


def test_a_centre_on_a_contour_belongs_to_the_region(file):
    assert np.array_equal(drawn(file, square(1, 9), square(3, 7), digits=2), block(1, 9) & ~block(4, 6))
    assert np.array_equal(drawn(file, [(3, 3, 1)], [(6, 6, 1), (7, 7, 1)]), block(3, 3) | block(6, 6) | block(7, 7))


def test_points_and_lines_are_no_region_and_a_structure_may_be_empty(file):
    line = ("OPEN_NONPLANAR", [(0, 0, 0), (9, 0, 3.3), (9, 9, 1)])
    contours = {
        "isocentre": [("POINT", [(4, 4, 99.5)])],
        "applicator": [line, ("OPEN_PLANAR", square(1, 9))],
        "Rückenmark": [line, square(1.5, 4.5)],
        "absent": [],
    }
    found = read(write_contours(file, contours, UPRIGHT))
    assert_same(found, {"Rückenmark": block(2, 4), "absent": np.zeros(SHAPE, bool)})


@pytest.mark.filterwarnings("ignore:Invalid value for VR DS")
@pytest.mark.parametrize(
    ("contours", "cause"),
    [
        ([square(1.5, 4.5, 1.4)], r"off the planes .*'roi' is 0.4 of a slice away"),
        ([[(1, 1, 1), (9, 1, 1), (9, 9, 2)]], r"off the planes .*'roi' is tilted"),
        ([square(1.5, 4.5, k) for k in range(0, 9, 2)], r"skip the planes .* one slice in 2"),
        ([square(1.5, 1e8)], "reaches outside"),
        ([square(1.5, np.nan)], "ContourData should be 12 numbers"),
        ([("SPLINE", square(1, 4))], "ContourGeometricType"),
    ],
)
def test_a_faulty_contour(file, contours, cause):
    with pytest.raises(BadFileError, match=cause):
        drawn(file, *contours)


def test_skipped_planes_stay_empty_where_the_file_shows_that_the_grid_is_its_scans(file):
    def list_slices(dataset):
        for sequence in ("ReferencedFrameOfReference", "RTReferencedStudy", "RTReferencedSeries"):
            item = pydicom.Dataset()
            setattr(dataset, f"{sequence}Sequence", [item])
            dataset = item
        dataset.ContourImageSequence = [pydicom.Dataset() for _ in range(9)]

    sparse = {"sparse": block(2, 4).any(axis=2, keepdims=True) & (np.arange(9) % 2 == 0)}
    assert_same(read(write_rtstruct(file, sparse | MASKS, UPRIGHT)), sparse | MASKS)
    assert_same(read(edited(write_rtstruct(file, sparse, UPRIGHT), list_slices)), sparse)


def test_the_number_of_points_may_be_absent_but_not_wrong(file):
    def first(dataset):
        return dataset.ROIContourSequence[0].ContourSequence[0]

    edited(write_rtstruct(file, MASKS, UPRIGHT), lambda d: delattr(first(d), "NumberOfContourPoints"))
    file.write_bytes(file.read_bytes() + bytes(11))  # padding
    assert_same(read(file), MASKS)
    with pytest.raises(BadFileError, match="NumberOfContourPoints differs"):
        read(edited(write_rtstruct(file, MASKS, UPRIGHT), lambda d: setattr(first(d), "NumberOfContourPoints", 3)))


def test_structures_in_two_frames_of_reference(file):
    def move(dataset):
        dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3"

    with pytest.raises(BadFileError, match="several frames of reference"):
        read(edited(write_rtstruct(file, MASKS, UPRIGHT), move))


def test_pydicoms_sample_which_has_no_signature():
    """A box of 400 x 300 mm on three planes 10 mm apart, and two isocentres."""
    source = Source.of(pydicom.examples.get_path("rt_ss"))
    assert holds_structures(source)
    (box,) = read(source, Grid((50, 40, 5), 3, (10, 10, 10), (-245, -195, -210), known="position")).values()
    assert box.sum() == box[5:45, 5:35, 1:4].sum() == 40 * 30 * 3


@pytest.mark.parametrize("name", ["rt-utils.dcm", "plastimatch.dcm", "dcmqi.dcm"])
def test_files_from_other_tools(name):
    masks = np.load(SAMPLES / "masks.npz")
    found = read(SAMPLES / name, grid(masks["affine"], masks["liver"].shape))
    assert_same(found, {"liver": masks["liver"], "noise": masks["noise"]})
