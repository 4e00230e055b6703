"""docs/researchers.md, run section by section as it is written."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import scanjudge
from dicom_writers import write_rtstruct, write_seg, write_series
from support import ROOT, TOY_AFFINE, read_json, save, toy_pair


def blocks(heading, language):
    section = (ROOT / "docs/researchers.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    assert found, f"{heading} has no {language} block"
    return "".join(found)


def run_commands(heading, folder):
    """Returns each printed key with its scores, in the order of the commands."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", blocks(heading, "sh")]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    printed = {}
    for key, score in re.findall(r"^\S+ +(\S+) +([\d.]+) +(?:higher|lower)", done.stdout, re.MULTILINE):
        printed.setdefault(key, []).append(float(score))
    return printed


def test_one_pair_and_other_metrics(tmp_path):
    reference, prediction = toy_pair()
    save(tmp_path / "reference.nii.gz", reference)
    save(tmp_path / "prediction.nii.gz", prediction)
    dice = round(2 * np.sum((reference == 2) & (prediction == 2)) / np.sum([reference == 2, prediction == 2]), 4)

    printed = run_commands("One pair", tmp_path)
    assert printed["Dice_2"] == [dice]
    assert printed["Dice_WT"] == [read_json(tmp_path / "pair/metrics.json")["Dice_WT"]]
    assert {key.partition("_")[0] for key in run_commands("Other metrics", tmp_path)} == {"Dice", "NSD", "ASSD"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pair", "prediction.nii.gz", "reference.nii.gz"]


def test_an_nnunet_fold(tmp_path):
    raw, preprocessed = (tmp_path / name / "Dataset001_Liver" for name in ("nnUNet_raw", "nnUNet_preprocessed"))
    validation = tmp_path / "fold_0/validation"
    cases = ["liver_1", "liver_10", "liver_2", "liver_3"]
    reference = np.zeros((12, 12, 6), np.uint8)
    reference[2:10, 2:10, 1:5] = 1
    for case in cases:
        save(raw / f"labelsTr/{case}.nii.gz", reference)
        save(preprocessed / f"gt_segmentations/{case}.nii.gz", reference)
    for shift, case in enumerate(cases[1:3]):
        save(validation / f"{case}.nii.gz", np.roll(reference, 2 * shift, 0))
        np.savez(validation / f"{case}.npz", probabilities=np.zeros((2, *reference.shape), np.float32))
        (validation / f"{case}.pkl").write_bytes(b"\x80\x04N.")
    (validation / "summary.json").write_text('{"foreground_mean": {"Dice": 0.875}}')
    for folder in (raw, preprocessed):
        (folder / "dataset.json").write_text('{"labels": {"background": 0, "liver": 1}, "file_ending": ".nii.gz"}')
    folds = [{"train": cases[::3], "val": cases[1:3]}, {"train": cases[1:3], "val": cases[::3]}]
    (preprocessed / "splits_final.json").write_text(json.dumps(folds))

    assert run_commands("An nnU-Net fold", tmp_path)["Dice_liver"] == [(1 + 6 / 8) / 2] * 2
    assert read_json(tmp_path / "fold/details.json")["tasks"]["labelsTr"]["subset"]["cases"] == cases[1:3]


def test_totalsegmentators_folders(tmp_path):
    for case in ("s0001", "s0002"):
        save(tmp_path / f"dataset/{case}/ct.nii.gz", np.full((12, 12, 8), -1000, np.int16))
        for place, organ in enumerate(["liver", "kidney_left", "kidney_right", "spleen"]):
            mask = np.zeros((12, 12, 8), np.uint8)
            mask[2:10, 2:10, 2 * place : 2 * place + 2] = 1
            save(tmp_path / f"predicted/{case}/{organ}.nii.gz", np.roll(mask, place, 0))
            if organ != "spleen":
                save(tmp_path / f"dataset/{case}/segmentations/{organ}.nii.gz", mask)

    printed = run_commands("TotalSegmentator's folders", tmp_path)
    assert {key: scores for key, scores in printed.items() if key.startswith("Dice_")} == {
        "Dice_liver": [1, 1],
        "Dice_kidney_left": [7 / 8],
        "Dice_kidney_right": [6 / 8],
        "Dice_kidneys": [13 / 16],
    }


def test_dicom_seg_and_rtstruct(tmp_path):
    reference = np.zeros((12, 12, 6), bool)
    reference[2:10, 2:10, 1:5] = True
    write_series(tmp_path / "export", np.zeros(reference.shape), TOY_AFFINE)
    write_rtstruct(tmp_path / "export/RS.dcm", {"Brainstem": reference}, TOY_AFFINE)
    write_rtstruct(tmp_path / "model/RS.dcm", {"brain_stem": np.roll(reference, 2, 0)}, TOY_AFFINE)
    write_seg(tmp_path / "model/SEG.dcm", {"Brainstem": np.roll(reference, 1, 1)}, TOY_AFFINE)
    assert run_commands("DICOM SEG and RTSTRUCT", tmp_path)["Dice_Brainstem"] == [6 / 8, 7 / 8]


def test_what_to_do_next_with_a_result(capsys):
    names = {}
    exec(blocks("What to do next with a result", "python"), names)
    assert capsys.readouterr().out.endswith("['perfect', 'model']\n")
    missed = names["cases"].query("metric == 'object_fn'")["value"].sum()
    assert (names["lesions"]["outcome"] == "missed").sum() == missed > 0


def test_a_monai_validation_loop(tmp_path, monkeypatch):
    import torch
    from monai.data import DataLoader, Dataset
    from monai.metrics import DiceMetric
    from monai.networks import one_hot
    from monai.transforms import LoadImaged

    reference, prediction = (np.minimum(side, 2) for side in toy_pair())
    references = {"a": reference, "b": reference[::-1], "c": 0 * reference}
    files = [
        {
            "id": case,
            "image": save(tmp_path / f"input/{case}.nii", prediction),
            "label": save(tmp_path / f"truth/{case}.nii", labels),
        }
        for case, labels in references.items()
    ]
    loader = DataLoader(Dataset(files, LoadImaged(["image", "label"], ensure_channel_first=True)), batch_size=2)

    def model(images):
        return -(images - torch.arange(3).view(1, 3, 1, 1, 1)).abs()

    def all_gather_object(gathered, scorer):
        gathered[:] = [pickle.loads(pickle.dumps(scorer)) for _ in gathered]

    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "all_gather_object", all_gather_object)
    names = {"loader": loader, "model": model, "device": "cpu"}
    exec(blocks("A MONAI validation loop", "python"), names)
    labels = {1: "liver", 2: "tumour"}
    expected = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", settings={"label_space": labels}, workers=1)
    assert names["result"].scores == expected.scores

    ours, theirs = scanjudge.SegmentationMetrics(labels, skip_empty_reference=["dice"]), DiceMetric(False)
    for batch in loader:
        ours.update(reference=batch["label"], prediction=batch["image"])
        theirs(one_hot(batch["image"], 3), one_hot(batch["label"], 3))
    assert abs(ours.compute().scores["Dice"] - theirs.aggregate().item()) < 1e-6
