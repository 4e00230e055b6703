"""Each network's time for one input, beside its floating-point operations and the core's peak."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import cpu_seconds, print_table
from scanjudge.features.loading import open_network, resolve_networks, unresolved
from scanjudge.features.networks.export import write_part
from scanjudge.features.networks.parts import Part, Stage
from scanjudge.features.preprocess import BIOMED_CLIP, ClipSpec
from scanjudge.features.sessions import open_part

BUDGET_S = 0.7
PADDED = (1, 1, 512, 512), (384, 325)  # a coronal slice of the benchmark's volume, and the scan within it
NETWORKS = {  # title: metric, backbone, part, batch shape, content
    "InceptionV3, padded 512²": ("fid", "inception", "images", *PADDED),
    "SqueezeNet, padded 512²": ("fid", "squeezenet1_1", "images", *PADDED),
    "ResNet-18, 420²": ("fvd", "ctnet_imagenet", "images", (1, 3, 420, 420), None),
    "ResNet-50, 224²": ("fid", "resnet50", "images", (5, 1, 224, 224), None),
    "DINOv2 ViT-S/14": ("fid", "dinov2", "images", (1, 1, 512, 512), None),
    "BiomedCLIP ViT-B/16": ("clip", BIOMED_CLIP, "images", (1, 1, 512, 512), None),
    "CT-CLIP, a spatial layer on one plane": ("clip", "ct-clip", "spatial_0", (1, 3, 24, 24, 512), None),
}


def peak_gflops() -> float:
    """The better of BLAS's matrix product and a direct convolution that stays in the cache."""
    matrix = np.ones((1024, 1024), np.float32)
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(64, 64, 3) for _ in range(4)))  # too narrow for Winograd's form
    with tempfile.TemporaryDirectory() as scratch:
        run = open_part(write_part(Part((Stage(layers),), (64, 44, 44)), Path(scratch, "peak")))
    images = np.ones((1, 64, 44, 44), np.float32)
    product = 2 * 1024**3 / cpu_seconds(lambda: matrix @ matrix, BUDGET_S)
    return max(product, operations(layers, images) / cpu_seconds(lambda: run(images), BUDGET_S)) / 1e9


@torch.no_grad()
def operations(module: torch.nn.Module, batch: np.ndarray) -> int:
    """Of the plain definition's convolutions and matrix products; a multiplication and its addition count as two."""
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        module(torch.from_numpy(batch))
    return counter.get_total_flops()


def print_networks(weights: Path) -> None:
    peak, rows = peak_gflops(), []
    for title, (metric, name, part, shape, content) in NETWORKS.items():
        chosen = unresolved({metric: name}, ())
        network = resolve_networks(chosen, ClipSpec(), weights, weights=weights, offline=False)[0][metric]
        batch = np.random.default_rng(0).random(shape, np.float32)
        if content:
            margins = [((n - kept) // 2, (n - kept + 1) // 2) for n, kept in zip(shape[2:], content, strict=True)]
            batch = np.pad(batch[:, :, : content[0], : content[1]], [(0, 0), (0, 0), *margins])
        gflop = operations(network.backbone.build(network.paths)[part].whole(), batch) / len(batch) / 1e9
        seconds = cpu_seconds(partial(open_network(network, "cpu")[part].run, batch), BUDGET_S) / len(batch)
        rows.append(
            (title, f"{gflop:.1f}", f"{seconds * 1e3:.0f}", f"{gflop / seconds:.0f}", f"{gflop / seconds / peak:.0%}")
        )
    print_table(("Network and input", "GFLOP", "ms", "GFLOP/s", f"Of the peak, {peak:.0f} GFLOP/s"), rows)
    print("\nOperations are the plain definition's, so skipping borders and Winograd's form can pass the peak.")
