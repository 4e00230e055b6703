"""Our readers against SimpleITK's, and their guards."""

import errno
import gzip
import struct
import subprocess
import sys
import zipfile

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from scipy.spatial.transform import Rotation

from image_writers import FORMATS, simpleitk_affine, write, write_dicom
from scanjudge.core.errors import BadFileError, MachineError
from scanjudge.core.limits import Limits
from scanjudge.io import nifti
from scanjudge.io.arrays import Npz
from scanjudge.io.images import copy_image, image_at, open_image, read_header
from scanjudge.io.records import read_record
from scanjudge.io.source import Source
from support import TOY_AFFINE, save, toy_pair

LABELS = toy_pair()[1]
SLICE = np.ascontiguousarray(LABELS[:, :, 5].T)
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


def read(path, limits=Limits()):  # noqa: B008
    with open_image(image_at(path.name, path), limits) as opened:
        image = opened.one_channel("image")
        return image.scaled(image.stored()[0]), image.header


def random_affine(rng):
    rotation = Rotation.random(rng=rng).as_matrix() if rng.integers(2) else np.eye(3)[rng.permutation(3)]
    steps = rotation * rng.choice([-1, 1], 3) * rng.uniform(0.2, 5, 3)
    return nib.affines.from_matvec(steps, rng.uniform(-300, 300, 3))


@pytest.mark.parametrize("form", FORMATS)
def test_voxels_and_grid_are_simpleitks(form, tmp_path):
    rng = np.random.default_rng(0)
    for dtype in ("u1", "i2", "i4", "f4") if form == "mgz" else TYPES:
        array, affine = rng.uniform(0, 127, rng.integers(2, 9, 3)).astype(dtype), random_affine(rng)
        path = write(tmp_path / dtype / "c1", form, array, affine)
        values, header = read(path)
        assert np.array_equal(values, array)
        assert header.grid.affine == pytest.approx(affine, abs=2e-3)
        assert header.other_grids() == ()
        if form != "mgz":
            image = sitk.ReadImage(path)
            assert np.array_equal(values, sitk.GetArrayFromImage(image).T)
            assert header.grid.affine == pytest.approx(simpleitk_affine(image), abs=2e-3)


def test_one_grid_of_any_nifti_header_is_simpleitks(tmp_path):
    """The headers disagree with themselves at random. SimpleITK is asked only if ours is seen to."""
    rng, path, readable, differing = np.random.default_rng(0), tmp_path / "c1.nii", 0, 0
    for _ in range(300):
        sform = random_affine(rng)
        qform = random_affine(rng) if rng.random() < 0.3 else sform.copy()
        if rng.random() < 0.2:
            sform[:3, :3] /= np.linalg.norm(sform[:3, :3], axis=0)
        sform[1, 2] += rng.choice([0, 0, 0, 0.002, 0.05])
        header = nib.Nifti1Header()
        header.set_data_shape((4, 3, 2))
        header.set_sform(sform, int(rng.integers(3)))
        header.set_qform(qform, int(rng.integers(not header["sform_code"], 3)))
        header.set_xyzt_units(str(rng.choice(["unknown", "mm", "mm", "micron"])))
        header["vox_offset"] = 352
        if rng.random() < 0.1:
            header["pixdim"][1:4] = 1
        path.write_bytes(header.binaryblock + bytes(4 + 24 * 4))
        ours = read_header(image_at(path.name, path))
        try:
            theirs = simpleitk_affine(sitk.ReadImage(path))
        except RuntimeError:
            continue
        readable, differing = readable + 1, differing + (ours.simpleitk_grid() != ours.grid)
        assert ours.simpleitk_grid().affine == pytest.approx(theirs, abs=2e-3 * max(ours.grid.spacing_mm))
    assert readable > 200
    assert differing > 30


@pytest.mark.parametrize("kind", [nib.Nifti1Header, nib.Nifti2Header])
def test_nifti_offsets_are_nibabels(kind):
    theirs = {"offset": "vox_offset", "scale": "scl_slope", "units": "xyzt_units", "codes": "qform_code"}
    theirs |= {"quaternion": "quatern_b", "sform": "srow_x"}
    for name, (at, code) in nifti._LAYOUTS[kind.sizeof_hdr].items():
        dtype, offset = kind.template_dtype.fields[theirs.get(name, name)]
        assert at == offset
        assert code[-1] == "s" or struct.calcsize("<" + code[-1]) == dtype.base.itemsize


def test_plain_files_import_neither_simpleitk_nor_nibabel(toy):
    truth, submission = toy
    save(submission / "c1.mha", LABELS)
    code = "import sys, scanjudge; scanjudge.evaluate(*sys.argv[1:], workers=1); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, submission, truth], capture_output=True, text=True, check=True)
    assert "scanjudge.io.nifti" in done.stdout.split()
    assert not {"SimpleITK", "nibabel", "clevercsv"} & set(done.stdout.split())


DETACHED = {"mhd": "c1.raw", "zipped mhd": "c1.zraw", "nhdr": "c1.raw", "zipped nhdr": "c1.raw.gz", "hdr": "c1.img"}


@pytest.mark.parametrize("form", DETACHED)
def test_a_data_file_is_checked_and_needs_no_temporary_copy(form, tmp_path, monkeypatch):
    path = write(tmp_path / "c1", form, LABELS, TOY_AFFINE)
    data_file, digest = tmp_path / DETACHED[form], image_at(path.name, path).sha256()
    data = data_file.read_bytes()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert np.array_equal(read(path)[0], LABELS)
    with pytest.raises(BadFileError, match="more voxels than the limit"):
        read(path, Limits(max_voxels=100))

    data_file.write_bytes(data[: len(data) * 3 // 4])
    assert image_at(path.name, path).sha256() != digest
    with pytest.raises(BadFileError, match="truncated"):
        read(path)

    data_file.write_bytes(gzip.compress(b"\1" * 9999) if "zipped" in form else data + b"\1")
    with pytest.raises(BadFileError, match="more data than its header declares"):
        read(path)

    data_file.unlink()
    with pytest.raises(BadFileError, match="does not lie beside it"):
        read(path)


def test_nan_and_scaling_survive_in_an_img_file(tmp_path):
    """SimpleITK's own NIfTI reader turns NaN into 0."""
    nib.save(nib.Nifti1Pair(np.full((2, 2, 2), np.nan, ">f4"), TOY_AFFINE), tmp_path / "a.hdr")
    assert np.isnan(read(tmp_path / "a.hdr")[0]).all()
    nib.save(
        nib.Nifti1Pair(LABELS * 0.3, TOY_AFFINE, nib.Nifti1Header(endianness=">"), dtype=">i2"), tmp_path / "b.hdr"
    )
    assert read(tmp_path / "b.hdr")[0] == pytest.approx(LABELS * 0.3, abs=1e-4)


def test_analyze_has_a_spacing_and_no_orientation(tmp_path):
    nib.save(nib.AnalyzeImage(LABELS, TOY_AFFINE), tmp_path / "c1.hdr")
    values, header = read(tmp_path / "c1.hdr")
    assert np.array_equal(values, LABELS)
    assert (header.grid.known, header.grid.spacing_mm) == ("spacing", (0.5, 1, 2.5))


def plain_nrrd(path, data, *lines, sizes="24 20 12"):
    start = ["NRRD0004", "type: uint8", f"dimension: {len(sizes.split())}", f"sizes: {sizes}"]
    path.write_bytes("\n".join([*start, *lines, "", ""]).encode() + data)
    return path


VOXELS = LABELS.T.tobytes()
TEXT = " ".join(map(str, VOXELS)).encode()
SKIPS = {
    "lines": (b"two\nlines\n" + VOXELS, "encoding: raw", "line skip: 2"),
    "lines before gzip": (b"one\n" + gzip.compress(VOXELS), "encoding: gzip", "line skip: 1"),
    "bytes inside gzip": (gzip.compress(b"abc" + VOXELS), "encoding: gzip", "byte skip: 3"),
    "all but the end": (b"anything" + VOXELS, "encoding: raw", "byte skip: -1"),
    "text with commas": (TEXT.replace(b" ", b","), "encoding: text"),
}


@pytest.mark.parametrize("form", SKIPS)
def test_nrrd_with_skips(form, tmp_path):
    assert np.array_equal(read(plain_nrrd(tmp_path / "c1.nrrd", *SKIPS[form]))[0], LABELS)


def test_ascii_nrrd_is_neither_wrapped_nor_filled(tmp_path):
    values, _ = read(plain_nrrd(tmp_path / "c1.nrrd", b"259 0.7" + TEXT[3:], "encoding: ascii"))
    assert values[:2, 0, 0].tolist() == [259, 0.7]
    refused = {TEXT[:-2]: "truncated", TEXT + b" 1": "more data"}
    refused |= {start + TEXT: "more than numbers" for start in (b"x", b"1-", b"9" * 5000)}
    for data, message in refused.items():
        with pytest.raises(BadFileError, match=message):
            read(plain_nrrd(tmp_path / "c1.nrrd", data, "encoding: ascii"))


@pytest.mark.parametrize(
    "lines",
    [
        ("space: LPS", "space directions: (0.05,0,0) (0,0.1,0) (0,0,0.25)", 'space units: "cm" "cm" "cm"'),
        ("spacings: 500 1000 2500", 'units: "microns" "microns" "microns"'),
    ],
)
def test_nrrd_units_are_converted_and_simpleitk_ignores_them(lines, tmp_path):
    path = plain_nrrd(tmp_path / "c1.nrrd", VOXELS, "encoding: raw", *lines)
    header = read(path)[1]
    assert header.grid.spacing_mm == pytest.approx((0.5, 1, 2.5))
    assert [grid.spacing_mm for grid in header.other_grids()] == [pytest.approx(sitk.ReadImage(path).GetSpacing())]


def test_nrrd_colour_is_no_third_axis(tmp_path):
    path, grey = tmp_path / "c1.nrrd", np.stack([SLICE.T] * 3)
    nrrd.write(str(path), grey, {"kinds": ["RGB-color", "domain", "domain"]})
    values, header = read(path)
    assert header.grid.ndim == 2
    assert np.array_equal(values[:, :, 0], SLICE.T)
    nrrd.write(str(path), grey.transpose(1, 2, 0), {"kinds": ["domain", "domain", "RGB-color"]})
    with pytest.raises(BadFileError, match="3 channels of 24x20"):
        read(path)


def pyramid(marked):
    def write_levels(path):
        with tifffile.TiffWriter(path) as file:
            file.write(SLICE, subifds=1 if marked == "inside" else 0, tile=(16, 16))
            file.write(SLICE[::2, ::2], subfiletype=int(bool(marked)))

    return write_levels


def with_palette(*greys):
    def write_png(path):
        picture = Image.fromarray(SLICE)
        picture.putpalette([grey for grey in greys for _ in range(3)])
        picture.save(path, "PNG")

    return write_png


PICTURES = {
    **{
        name: lambda path, name=name: tifffile.imwrite(path, SLICE, compression=name)
        for name in ("lzw", "zstd", "packbits", "lzma")
    },
    "float predictor": lambda path: tifffile.imwrite(path, SLICE.astype("f4"), compression="lzw", predictor=True),
    "min-is-white": lambda path: tifffile.imwrite(path, SLICE, compression="lzw", photometric="miniswhite"),
    **{f"pyramid {marked}": pyramid(marked) for marked in ("inside", "after", "")},
    "planes of colour": lambda path: tifffile.imwrite(path, np.stack([SLICE] * 3), photometric="rgb", metadata=None),
    "RGBA": lambda path: Image.fromarray(SLICE).convert("RGBA").save(path, "PNG"),
    "grey and alpha": lambda path: Image.fromarray(SLICE).convert("LA").save(path, "PNG"),
    "greys as indices": with_palette(0, 1, 2, 3),
    "greys to be seen": with_palette(0, 85, 170, 255),
}


@pytest.mark.parametrize("form", PICTURES)
def test_pictures_give_their_stored_values(form, tmp_path):
    PICTURES[form](tmp_path / "c1.tif")
    assert np.array_equal(read(tmp_path / "c1.tif")[0], SLICE.T[:, :, None])


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_lzw", "packbits"])
def test_one_bit_tiffs(compression, tmp_path):
    Image.fromarray(SLICE > 0).save(tmp_path / "c1.tif", compression=compression)
    assert np.array_equal(read(tmp_path / "c1.tif")[0][:, :, 0], SLICE.T > 0)


def test_lzw_that_would_crash_the_decoder_is_refused(tmp_path):
    path, noise = tmp_path / "c1.tif", np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)
    Image.fromarray(noise).save(path, compression="tiff_lzw")  # its table is cleared many times
    assert np.array_equal(read(path)[0][:, :, 0], noise.T)
    data = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as file:
        data[file.pages[0].dataoffsets[0] + 1] = 119
    path.write_bytes(data)
    with pytest.raises(BadFileError, match="LZW data does not decode"):
        read(path)


def test_a_tiff_stack(tmp_path):
    for slices in (3, 12):
        tifffile.imwrite(tmp_path / "c1.tif", LABELS.T[-slices:], photometric="minisblack", compression="lzw")
        assert np.array_equal(read(tmp_path / "c1.tif")[0], LABELS[:, :, -slices:])
    pages = [Image.fromarray(page) for page in np.ascontiguousarray(LABELS.T)]
    pages[0].save(tmp_path / "c1.tif", save_all=True, append_images=pages[1:])
    assert np.array_equal(read(tmp_path / "c1.tif")[0], LABELS)


REFUSED_PICTURES = {
    "greys disagree.*index 1 is grey 2": with_palette(0, 2, 3, 4),
    "greys disagree.*index 0 is grey 255": with_palette(255, 170, 85, 0),
    "2 channels": lambda path: Image.fromarray(np.dstack([SLICE * 0, SLICE])).save(path, "PNG"),
    "compression can change its values": lambda path: tifffile.imwrite(path, SLICE, compression="jpeg"),
    "is a JPEG": lambda path: Image.fromarray(SLICE).save(path, "JPEG"),
}


@pytest.mark.parametrize("message", REFUSED_PICTURES)
def test_pictures_that_would_be_misread(message, tmp_path):
    REFUSED_PICTURES[message](tmp_path / "c1.tif")
    with pytest.raises(BadFileError, match=message):
        read(tmp_path / "c1.tif")


def test_a_copy_for_a_submission_is_one_file(tmp_path):
    path = write(tmp_path / "reference", "zipped mhd", LABELS, TOY_AFFINE)
    copy_image(image_at(path.name, path), tmp_path, "c1")
    values, header = read(tmp_path / "c1.nii.gz")
    assert np.array_equal(values, LABELS)
    assert np.array_equal(header.grid.affine, TOY_AFFINE)


HOUNSFIELD = np.random.default_rng(0).integers(-1000, 1000, (16, 12, 6), np.int16)


@pytest.mark.parametrize("ending", [".dcm", ""])
def test_a_dicom_folder_is_read_as_simpleitks_series_reader_does(ending, tmp_path):
    affine = random_affine(np.random.default_rng(1))
    write_dicom(tmp_path, HOUNSFIELD, affine, ending)
    (tmp_path / "notes.txt").write_text("x")
    values, header = read(tmp_path)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    assert np.array_equal(values, sitk.GetArrayFromImage(image).T)
    assert header.grid.affine == pytest.approx(simpleitk_affine(image), abs=1e-3)
    order = header.grid.nearest_order(affine[:3, :3].T)
    assert np.array_equal(order.apply(values), HOUNSFIELD)


def test_a_dicom_folder_must_hold_one_whole_series(tmp_path):
    slices = write_dicom(tmp_path, HOUNSFIELD, TOY_AFFINE)
    digest, data = image_at("c1", tmp_path).sha256(), slices[2].read_bytes()
    slices[2].write_bytes(data[:-50])
    assert image_at("c1", tmp_path).sha256() != digest
    with pytest.raises(BadFileError, match="truncated or damaged"):
        read(tmp_path)
    slices[2].unlink()
    with pytest.raises(BadFileError, match=r"missing, repeated or unevenly spaced .2\.5 to 5 mm"):
        read(tmp_path)
    slices[2].write_bytes(data.replace(b"1.2.826.77", b"1.2.826.78"))
    with pytest.raises(BadFileError, match="several series"):
        read(tmp_path)


def test_slices_that_drift_from_an_even_grid_are_refused(tmp_path):
    """Each gap is within a tenth of the mean, but the middle slice is 0.6 mm off."""
    for n, (first_mm, step_mm) in enumerate([(0, 2.5), (15, 2.75)]):
        affine = nib.affines.from_matvec(np.diag([1, 1, step_mm]), (0, 0, first_mm))
        write_dicom(tmp_path, HOUNSFIELD, affine, f"-{n}.dcm")
    with pytest.raises(BadFileError, match="unevenly spaced"):
        read(tmp_path)


def test_a_tilted_series_has_simpleitks_grid_and_its_sheared_one(tmp_path):
    tilt, origins = Rotation.from_euler("x", 15, degrees=True).as_matrix(), np.outer(range(6), (0, 0, 2.5))
    for k, origin in enumerate(origins):
        write_dicom(tmp_path, HOUNSFIELD[:, :, k : k + 1], nib.affines.from_matvec(tilt, origin), f"-{k}.dcm")
    values, header = read(tmp_path)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    assert np.array_equal(values, sitk.GetArrayFromImage(image).T)
    assert header.grid.affine == pytest.approx(simpleitk_affine(image), abs=1e-3)
    (sheared,) = header.other_grids()
    assert sheared.point_at((0, 0, 5)) == pytest.approx(origins[5], abs=1e-3)


STORAGE = "1.2.840.10008.5.1.4.1.1."
OTHER_OBJECTS = {
    "structure set": STORAGE + "481.3",
    "plan": STORAGE + "481.5",
    "dose": STORAGE + "481.2",
    "segmentation": STORAGE + "66.4",
    "report": STORAGE + "88.22",
    "presentation state": STORAGE + "11.1",
    "directory": "1.2.840.10008.1.3.10",
    "a maker's own": "1.3.12.2.1107.5.9.1",
}


@pytest.mark.parametrize("name", OTHER_OBJECTS)
def test_other_objects_beside_the_slices_are_passed_over(name, tmp_path):
    def element(number, uid):
        value = uid.encode() + b"\0" * (len(uid) % 2)
        return struct.pack("<HH2sH", 2, number, b"UI", len(value)) + value

    slices = write_dicom(tmp_path, HOUNSFIELD, TOY_AFFINE)
    expected = read(tmp_path)[0]
    meta = element(2, OTHER_OBJECTS[name]) + element(0x10, "1.2.840.10008.1.2.1")
    (tmp_path / "other.dcm").write_bytes(bytes(128) + b"DICM" + meta)
    assert np.array_equal(read(tmp_path)[0], expected)
    data = slices[0].read_bytes()
    for size in (0, 140, 180, 400):  # without its first slice, the rest would pass for a whole series
        slices[0].write_bytes(data[:size])
        with pytest.raises(BadFileError, match="truncated or damaged"):
            read(tmp_path)


def imagej(**facts):
    return {"imagej": True, "resolution": (2, 4), "metadata": facts}


def ome(**facts):
    return {"ome": True, "metadata": {"PhysicalSizeX": 500, "PhysicalSizeY": 250, **facts}}


SPACINGS_MM = {
    "ImageJ": (LABELS.T, imagej(unit="mm", spacing=4, axes="ZYX"), (0.5, 0.25, 4)),
    "ImageJ's depth of 1": (LABELS.T, imagej(unit="cm", axes="ZYX"), (5, 2.5, 10)),
    "ImageJ's escaped micro": (SLICE, imagej(unit="\\u00B5m"), (5e-4, 2.5e-4, 1)),
    "ImageJ's unit for depth": (LABELS.T, imagej(unit="micron", zunit="mm", spacing=3), (5e-4, 2.5e-4, 3)),
    "ImageJ's pixels": (SLICE, imagej(unit="pixel"), None),
    "ImageJ's entries as JSON": (SLICE, imagej(unit="mm") | {"imagej": False}, (0.5, 0.25, 1)),
    "ImageJ's copy of a screen's": (SLICE, imagej(unit="inch") | {"resolution": (72, 72)}, None),
    "a unit of nothing": (SLICE, {"metadata": {"unit": "um"}}, None),
    "OME": (SLICE, ome(), (0.5, 0.25, 1)),
    "OME stack": (LABELS.T, ome(axes="ZYX", PhysicalSizeZ=3, PhysicalSizeZUnit="mm"), (0.5, 0.25, 3)),
    "OME stack without depth": (LABELS.T, ome(axes="ZYX"), None),
    "centimetres": (SLICE, {"resolution": (20, 40), "resolutionunit": "centimeter"}, (0.5, 0.25, 1)),
    "inches, as ITK writes": (SLICE, {"resolution": (50.8, 254)}, (0.5, 0.1, 1)),
    "a screen's": (SLICE, {"resolution": (72, 72)}, None),
    "a printer's, in centimetres": (SLICE, {"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, None),
    "nothing": (SLICE, {}, None),
}


@pytest.mark.parametrize("form", SPACINGS_MM)
def test_the_spacing_that_a_tiff_states(form, tmp_path):
    array, options, spacing_mm = SPACINGS_MM[form]
    tifffile.imwrite(tmp_path / "c1.tif", array, **options)
    grid = read(tmp_path / "c1.tif")[1].grid
    assert grid.has_spacing == bool(spacing_mm)
    assert grid.spacing_mm == pytest.approx(spacing_mm or (1, 1, 1))


SHORTAGES = [
    (RuntimeError("sitk::ERROR: std::bad_alloc"), MemoryError),
    (RuntimeError("ITK ERROR: Failed to allocate memory for image."), MemoryError),
    (RuntimeError("uncompress returned Z_MEM_ERROR"), MemoryError),
    (OSError(errno.ENOMEM, "Cannot allocate memory"), MemoryError),
    (OSError(errno.ENOSPC, "No space left on device"), MachineError),
    (OSError(errno.EMFILE, "Too many open files"), MachineError),
]


@pytest.mark.parametrize(("error", "expected"), SHORTAGES)
def test_a_shortage_is_never_a_files_fault(error, expected, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error

    tifffile.imwrite(tmp_path / "c1.tif", SLICE)
    Image.fromarray(SLICE).save(tmp_path / "c1.png")
    write_dicom(tmp_path / "series", HOUNSFIELD, TOY_AFFINE)
    monkeypatch.setattr(tifffile.TiffPageSeries, "asarray", fail)
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.verify", fail)
    monkeypatch.setattr(sitk, "ReadImage", fail)
    monkeypatch.setattr(zipfile, "ZipFile", fail)
    for name in ("c1.tif", "c1.png", "series")[: 3 if isinstance(error, RuntimeError) else 2]:
        with pytest.raises(expected):
            read(tmp_path / name)
    with pytest.raises(expected):
        read_record(tmp_path / "c1.png")
    with pytest.raises(expected):
        Npz(Source.of(tmp_path / "c1.png"), 1 << 20)


def test_a_slice_is_not_called_damaged_while_memory_is_short(tmp_path):
    write_dicom(tmp_path, np.zeros((2000, 2000, 2), np.int16), TOY_AFFINE)
    code = """if True:
        import pathlib, resource, sys, psutil, SimpleITK
        from scanjudge.io.images import image_at, read_header
        room = psutil.Process().memory_info().vms + (4 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        try:
            read_header(image_at("c1", pathlib.Path(sys.argv[1])))
        except MemoryError:
            sys.exit(7)
    """
    assert subprocess.run([sys.executable, "-c", code, tmp_path], check=False).returncode == 7


def test_a_files_name_is_not_taken_for_a_shortage(tmp_path):
    with pytest.raises(BadFileError, match="cannot be opened"):
        read(tmp_path / "out of memory.mha")
