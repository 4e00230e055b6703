"""The main job on real scans, with weights as they are published."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk

import scanjudge
from support import SHARED, write_task

SCANS = SHARED / "ct-generation/real"
PROMPTS = {"chest_4mm.nrrd": "A CT scan of the chest and lungs.", "abdomen_3mm.nii.gz": "A CT scan of the abdomen."}
DISTANCES = ["FVD_CTNet", "FID_2p5D_Avg", "FID_2p5D_XY", "FID_2p5D_XZ", "FID_2p5D_YZ"]
LIKENESSES = ["CLIPScore", "CLIPScore_I2I", "CLIPScore_mean"]


def with_noise(folder, sigma_hu):
    folder.mkdir()
    for name in PROMPTS:
        scan = sitk.ReadImage(SCANS / name, sitk.sitkFloat32)
        hu = sitk.GetArrayFromImage(scan)
        noisy = sitk.GetImageFromArray(hu + sigma_hu * np.random.default_rng(0).standard_normal(hu.shape, np.float32))
        noisy.CopyInformation(scan)
        sitk.WriteImage(noisy, folder / f"{name.partition('.')[0]}.mha")
    return folder


@pytest.mark.skipif(not SCANS.is_dir(), reason="third-party scans are not kept here; set SCANJUDGE_TEST_DATA")
def test_mild_noise_beats_heavy_noise_under_quick_with_openais_clip(tmp_path):
    clip = {"model": "ViT-B-32-quickgelu", "pretrained": "openai"}
    truth = write_task(tmp_path / "truth", "ct_generation", protocol="quick", clip=clip)
    for name in PROMPTS:
        shutil.copyfile(SCANS / name, truth / name)
    (truth / "prompts.csv").write_text("case,prompt\n" + "".join(f"{name},{text}\n" for name, text in PROMPTS.items()))
    mild, heavy = (
        scanjudge.evaluate(with_noise(tmp_path / name, sigma_hu), truth, workers=1, cache=tmp_path / "cache").metrics
        for name, sigma_hu in (("mild", 20), ("heavy", 300))
    )
    assert set(mild) == set(heavy) == {*DISTANCES, *LIKENESSES}
    for key in DISTANCES:
        assert 0 < mild[key] < heavy[key]
    for key in LIKENESSES:
        assert 100 > mild[key] > heavy[key] > 0
    assert 20 < mild["CLIPScore"] < 40  # where this model puts a fitting caption; unrelated vectors give about 0
