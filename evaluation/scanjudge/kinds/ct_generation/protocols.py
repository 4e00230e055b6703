"""Each protocol's departures from the default settings of the networks."""

from __future__ import annotations

from typing import Any, Literal

from scanjudge.features.backbones import CT_CLIP

Protocol = Literal["standard", "quick", "vlm3d-2025", "vlm3d-2026"]


def _vlm3d(fid_backbone: str, ridge: float, repeated_prompt: str) -> dict[str, dict[str, Any]]:
    return {
        "fvd": {"backbone": "ctnet", "reorient": False, "chunk_size": 4, "ridge": ridge},
        "clip": {
            "model": CT_CLIP,
            "reorient": False,
            "pad_hu": -1.0,
            "swap_spacing": True,
            "missing_prompt": "empty",
            "repeated_prompt": repeated_prompt,
        },
        "fid": {"backbone": fid_backbone, "scaling": "min_max", "padding_slices": True, "max_cases": 100},
    }


PROTOCOLS: dict[str, dict[str, dict[str, Any]]] = {
    "standard": {"fvd": {}, "clip": {}, "fid": {}},
    "quick": {  # few slices at nearly full resolution: coarser ones weigh noise against blur otherwise
        "fvd": {"max_triplets": 12},
        "clip": {"slices": 8},
        "fid": {"backbone": "resnet50", "spacing_mm": 1.25, "shape": (320, 320, 320), "slice_stride": 24},
    },
    "vlm3d-2025": _vlm3d("radimagenet_resnet50", 0.0, "first"),
    "vlm3d-2026": _vlm3d("squeezenet1_1", 1e-6, "last"),
}
