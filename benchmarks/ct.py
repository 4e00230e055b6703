"""CT generation on 512x512x250 volumes, on one thread, with seeded weights in the real architectures.

python -m benchmarks.ct [vlm3d-2026] [standard] [vlm3d-2025] [growth]     all of them by default
"""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import open_clip
import torch
from scipy.ndimage import zoom

from benchmarks.ct_baseline import Baseline, general_root_distance
from benchmarks.measure import Usage, command_usage, print_table
from phantoms import Findings, chest
from scanjudge.features.backbones import BACKBONES
from scanjudge.features.networks import inception
from scanjudge.io.records import read_record
from scanjudge.tasks.ct_generation.spec import PLANES
from stand_ins import bert_file, write_checkpoint
from support import CHEST_AFFINE, SMALL_CT, save, write_ct_task, write_task

CASES = 2  # the fewest that have a Fréchet distance, so start-up weighs on our time per case


def write_volumes(root: Path, cases: int, shape: tuple[int, int, int], affine: np.ndarray) -> None:
    """With noise in the air too, as in a real scan: only padding slices are identical."""
    rng, rows = np.random.default_rng(0), ["case,prompt"]
    for n in range(cases):
        findings = Findings.draw(rng)
        rows.append(f"c{n},{findings.prompt}")
        for side in ("truth", "input"):
            hu = zoom(chest(findings, rng), np.divide(shape, (48, 48, 36)), order=0)
            save(root / side / f"c{n}.mha", hu + rng.integers(-20, 20, shape, np.int16), affine)
    (root / "truth/prompts.csv").write_text("\n".join(rows))


def measured(root: Path, name: str, **spec: object) -> Usage:
    """The whole command with prepared ground truth, on one worker."""
    common = ["--ground-truth", write_task(root / "truth", "ct_generation", **spec), "--weights", root / "weights"]
    command_usage("prepare", *common, "--workers", 2)
    usage = command_usage(*common, "--input", root / "input", "--output", root / "output", "--workers", 1)
    print(f"{name}: {usage.cpu_s / CASES:.0f} CPU s a case, peak {usage.peak_mb * 1e6 / 2**30:.2f} GiB", flush=True)
    return usage


def vlm3d_2026(root: Path) -> None:
    for network in ("ctnet", "ct_clip", "squeezenet1_1"):
        write_checkpoint(network, root / "weights")
    ours_s = measured(root, "vlm3d-2026", protocol="vlm3d-2026").cpu_s / CASES
    baseline, seconds, features = Baseline(root / "weights"), {}, {}
    for metric in ("fvd", "clip", "fid"):
        start = time.process_time()
        features[metric] = [getattr(baseline, metric)(root / side / "c0.mha") for side in ("truth", "input")]
        seconds[metric] = time.process_time() - start
    start = time.process_time()
    for planes in zip(*features["fid"], strict=True):
        general_root_distance(*planes)
    seconds["roots, shared by 100 cases"] = (time.process_time() - start) / 100

    stored = read_record(root / "truth/prepared.features")  # the two must have computed the same thing
    pairs = [(stored[metric][0], features[metric][0].numpy()) for metric in ("fvd", "clip")]
    pairs += [
        (stored[f"{plane}_0_mean"], rows.mean(axis=0)) for plane, rows in zip(PLANES, features["fid"][0], strict=True)
    ]
    gaps = [float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs]
    print("Relative gaps to the baseline's features (FVD, CLIP, FID planes):", " ".join(f"{gap:.0e}" for gap in gaps))
    total = sum(seconds.values())
    row = *(f"{value:.1f}" for value in seconds.values()), f"{total:.0f}", f"{ours_s:.0f}", f"{total / ours_s:.1f}x"
    print_table((*(f"Baseline {name}" for name in seconds), "Baseline, CPU s a case", "scanjudge", "Ratio"), [row])


def standard(root: Path) -> None:
    torch.manual_seed(0)
    network, home = inception.architecture(), root / "truth/clip"
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    torch.save(network.state_dict(), root / "weights" / BACKBONES["inception"].weights["weights"].name)
    home.mkdir()
    shutil.copyfile(bert_file("vocab.txt"), home / "vocab.txt")
    name = "google-bert/bert-base-uncased"
    vision = {"timm_model_name": "vit_base_patch16_224", "timm_pool": "", "timm_proj": "linear", "image_size": 224}
    text = {"hf_model_name": name, "hf_tokenizer_name": name, "hf_model_pretrained": False, "hf_proj_type": "mlp"}
    config = {"embed_dim": 512, "vision_cfg": vision, "text_cfg": text | {"context_length": 256}}
    torch.save(open_clip.CustomTextCLIP(**config).state_dict(), home / "open_clip_pytorch_model.bin")
    (home / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    for stride in (1, 8):
        measured(
            root, f"standard, slice_stride {stride}", clip={"model": "local-dir:clip"}, fid={"slice_stride": stride}
        )


def vlm3d_2025(root: Path) -> None:
    """For its memory. Slices go through the network one at a time, so a stride changes the time only."""
    for network in ("ctnet", "ct_clip", "radimagenet_resnet50"):
        write_checkpoint(network, root / "weights")
    measured(root, "vlm3d-2025, slice_stride 16", protocol="vlm3d-2025", fid={"slice_stride": 16})


def growth(root: Path) -> None:
    peaks = {}
    for cases in (4, 40):
        folder = root / str(cases)
        write_ct_task(
            folder / "truth", 0, fid=SMALL_CT["fid"] | {"spacing_mm": 6.0, "shape": [64] * 3, "slice_stride": 1}
        )
        write_volumes(folder, cases, (48, 48, 36), CHEST_AFFINE)
        arguments = [
            "--input",
            folder / "input",
            "--ground-truth",
            folder / "truth",
            "--output",
            folder,
            "--workers",
            1,
        ]
        peaks[cases] = command_usage(*arguments).peak_mb
    print(
        f"Peak on a 64³ grid: {peaks[4]:.0f} MB at 4 cases, {peaks[40]:.0f} MB at 40 ({peaks[40] / peaks[4] - 1:+.1%})",
        flush=True,
    )


def main() -> None:
    parts = {"vlm3d-2026": vlm3d_2026, "standard": standard, "vlm3d-2025": vlm3d_2025, "growth": growth}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "weights").mkdir()
        write_volumes(root, CASES, (512, 512, 250), np.diag([-0.75, -0.75, 1.3, 1]))
        for name in sys.argv[1:] or parts:
            parts[name](root)


if __name__ == "__main__":
    main()
