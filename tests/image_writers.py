"""Every volume format that is read, written by other libraries."""

import locale

import nibabel as nib
import numpy as np
import SimpleITK as sitk

RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
# Form: the ending, and whether SimpleITK compresses. It writes neither ASCII nor MGH.
FORMATS = {
    **{ending: (ending, False) for ending in ("nii", "nii.gz", "mha", "mhd", "nrrd", "nhdr", "hdr", "hdr.gz")},
    **{f"zipped {ending}": (ending, True) for ending in ("mha", "mhd", "nrrd", "nhdr")},
    "ascii nrrd": ("nrrd", False),
    "mgz": ("mgz", False),
}


def simpleitk_affine(image):
    steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return RAS_TO_LPS @ nib.affines.from_matvec(steps, image.GetOrigin())


def simpleitk_image(array_ijk, affine):
    lps, image = RAS_TO_LPS @ affine, sitk.GetImageFromArray(array_ijk.T, isVector=False)
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    return image


def write(stem, form, array_ijk, affine):
    ending, compress = FORMATS[form]
    path = stem.with_name(f"{stem.name}.{ending}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "mgz":
        nib.save(nib.MGHImage(array_ijk, affine), path)
    else:
        sitk.WriteImage(simpleitk_image(array_ijk, affine), str(path), compress)
    if form == "ascii nrrd":
        header = path.read_bytes().partition(b"\n\n")[0].replace(b"encoding: raw", b"encoding: ascii")
        path.write_bytes(header + b"\n\n" + " ".join(map(str, array_ijk.T.ravel().tolist())).encode())
    return path


def write_dicom(folder, hu_ijk, affine, ending=".dcm"):
    """One CT series, whose file names are not in the slices' order. Returns the files in that order."""
    folder.mkdir(parents=True, exist_ok=True)
    volume, writer, paths = simpleitk_image(hu_ijk, affine), sitk.ImageFileWriter(), []
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    directions = np.reshape(volume.GetDirection(), (3, 3)).T[:2].ravel()
    for k, number in enumerate(np.random.default_rng(0).permutation(hu_ijk.shape[2])):
        one = sitk.GetImageFromArray(hu_ijk[:, :, k].T)
        one.SetSpacing(volume.GetSpacing()[:2])
        tags = {
            "0008|0060": "CT",
            "0020|000d": "1.2.826.7",
            "0020|000e": "1.2.826.77",
            "0020|0032": "\\".join(f"{mm:.6f}" for mm in volume.TransformIndexToPhysicalPoint((0, 0, k))),
            "0020|0037": "\\".join(f"{cosine:.9f}" for cosine in directions),
        }
        for tag, value in tags.items():
            one.SetMetaData(tag, value)
        paths.append(folder / f"IM{number}{ending}")
        writer.SetFileName(str(paths[-1]))
        setting = locale.setlocale(locale.LC_ALL)
        writer.Execute(one)
        locale.setlocale(locale.LC_ALL, setting)  # the writer leaves the process in ASCII
    return paths
