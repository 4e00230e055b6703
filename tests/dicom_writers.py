"""DICOM series, SEG and RTSTRUCT for the tests. highdicom writes the SEG, and scikit-image traces the contours.

Arrays are (i, j, k), and affines are in RAS, as for NIfTI. All files share one patient and one frame of reference.
"""

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes
from skimage.measure import find_contours

FRAME = "1.2.826.0.1.3680043.8.498.1"
PATIENT_NAME, PATIENT_ID = "Quillfeather^Marigold", "PX-90417"
_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def _decimals(values, digits=6):
    return [f"{value:.{digits}f}" for value in np.ravel(values)]


def _dataset(sop_class, modality, series):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update({"SOPClassUID": sop_class, "SOPInstanceUID": uid.generate_uid(), "Modality": modality})
    dataset.update({"PatientName": PATIENT_NAME, "PatientID": PATIENT_ID, "PatientBirthDate": "", "PatientSex": ""})
    dataset.update({"StudyInstanceUID": f"{FRAME}.1", "StudyID": "1", "StudyDate": "20200101", "StudyTime": "120000"})
    dataset.update({"SeriesInstanceUID": f"{FRAME}.{series}", "SeriesNumber": series, "AccessionNumber": ""})
    return dataset


def save_dataset(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def slices(shape, affine, frame=FRAME):
    """The headers of a CT series."""
    lps = _TO_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    for k in range(shape[2]):
        one = _dataset(uid.CTImageStorage, "CT", 2)
        one.update({"FrameOfReferenceUID": frame, "InstanceNumber": k + 1, "Columns": shape[0], "Rows": shape[1]})
        one.ImagePositionPatient = _decimals((lps @ (0, 0, k, 1))[:3])
        one.ImageOrientationPatient = _decimals((lps[:3, :2] / spacing[:2]).T, 9)
        one.PixelSpacing = _decimals(spacing[1::-1])
        one.SliceThickness = f"{spacing[2]:.6f}"
        one.update({"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 1})
        one.update({"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "RescaleSlope": 1, "RescaleIntercept": 0})
        yield one


def write_series(folder, values_ijk, affine, frame=FRAME):
    for k, one in enumerate(slices(values_ijk.shape, affine, frame)):
        one.PixelData = values_ijk[:, :, k].T.astype("<i2").tobytes()
        save_dataset(folder / f"CT{k:03}.dcm", one)
    return folder


def write_seg(path, masks, affine, frame=FRAME, kind="BINARY", **options):
    """`masks` maps names to arrays. `options` go to highdicom, which by default leaves out the empty frames."""
    pixels = np.stack([mask.T for mask in masks.values()], axis=-1)
    tissue = codes.SCT.Tissue
    segments = [hd.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(masks, 1)]
    sources = list(slices(pixels.shape[2::-1], affine, frame))
    identity = (uid.generate_uid(), 3, uid.generate_uid(), 1, "maker", "model", "1", "1")
    return save_dataset(path, hd.seg.Segmentation(sources, pixels, kind, segments, *identity, **options))


def traced(mask, axis=2):
    """Contours as rows of (i, j, k), halfway between the centres inside and outside, on each plane of an axis."""
    for at, plane in enumerate(np.moveaxis(mask, axis, 0)):
        for points in find_contours(np.pad(plane, 1).astype(float), 0.5) if plane.any() else ():
            yield np.insert(points[:-1] - 1, axis, at, axis=1)


def write_contours(path, contours, affine, frame=FRAME, kind="CLOSED_PLANAR", digits=4):
    """`contours` maps names to lists of contours, each as rows of (i, j, k), or as a pair of its kind and those."""
    dataset = _dataset(uid.RTStructureSetStorage, "RTSTRUCT", 4)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.update({"SpecificCharacterSet": "ISO_IR 192", "StructureSetROISequence": [], "ROIContourSequence": []})
    lps = _TO_LPS @ affine
    for number, (name, found) in enumerate(contours.items(), 1):
        roi, drawn = Dataset(), Dataset()
        roi.update({"ROINumber": number, "ROIName": name, "ReferencedFrameOfReferenceUID": frame})
        drawn.update({"ReferencedROINumber": number, "ContourSequence": []})
        for contour in found:
            item = Dataset()
            item.ContourGeometricType, points = contour if isinstance(contour, tuple) else (kind, contour)
            item.NumberOfContourPoints = len(points)
            item.ContourData = _decimals(np.asarray(points) @ lps[:3, :3].T + lps[:3, 3], digits)
            drawn.ContourSequence.append(item)
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.insert(0, drawn)  # only the numbers join the two lists
    return save_dataset(path, dataset)


def write_rtstruct(path, masks, affine, frame=FRAME, axis=2, **options):
    return write_contours(path, {name: traced(mask, axis) for name, mask in masks.items()}, affine, frame, **options)
