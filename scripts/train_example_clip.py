"""Trains the example challenge's tiny open_clip model on synthetic phantoms. About two minutes on two cores.

The model is for the example only: it knows eleven phrases and no real scan.
"""

from __future__ import annotations

import json

import numpy as np
import open_clip
import torch
from open_clip.tokenizer import SimpleTokenizer
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from torch.nn import functional

from phantoms import CHEST_SPACING_MM, Findings, chest
from scanjudge.example import GROUND_TRUTH
from scanjudge.features.networks.open_clip_model import pixels
from scanjudge.features.preprocess import ClipSpec, axial_pictures
from scanjudge.features.volumes import Volume
from scanjudge.io.grid import Grid

TARGET = GROUND_TRUTH / "chest" / "example-only-clip"
TRAINING_SEED = 1_000_000  # the example's own phantoms come from other seeds
PHANTOMS, STEPS, BATCH = 720, 700, 48
CONFIG = {
    "about": "For the scanjudge example only. Trained on synthetic phantoms by scripts/train_example_clip.py.",
    "model_cfg": {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "layers": 2, "width": 48, "head_width": 16},
        "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
    },
    "preprocess_cfg": {"mean": [0.4, 0.4, 0.4], "std": [0.3, 0.3, 0.3]},
}


def main() -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(TRAINING_SEED)
    model = open_clip.CLIP(**CONFIG["model_cfg"])
    to_input, tokenizer = pixels(model, CONFIG["preprocess_cfg"]), SimpleTokenizer(context_length=24)
    prompts, pictures = [], []
    for _ in range(PHANTOMS):
        findings = Findings.draw(rng)
        hu = gaussian_filter(chest(findings, rng).astype(np.float32), rng.uniform(0, 0.8))
        volume = Volume(hu, Grid(hu.shape, spacing_mm=CHEST_SPACING_MM))
        slices = np.stack(list(axial_pictures(volume, ClipSpec(slices=6, reorient=False))))
        prompts.append(findings.prompt)
        pictures.append(to_input(torch.from_numpy(slices)))
    texts, answers = np.unique(prompts, return_inverse=True)
    tokens, pictures, answers = tokenizer(texts.tolist()), torch.stack(pictures), torch.from_numpy(answers)

    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=STEPS)
    for step in range(STEPS):
        batch = torch.randint(PHANTOMS, (BATCH,))
        slices = model.encode_image(pictures[batch].flatten(0, 1), normalize=True).unflatten(0, (BATCH, -1))
        logits = 10 * functional.normalize(slices.mean(dim=1)) @ model.encode_text(tokens, normalize=True).T
        loss = functional.cross_entropy(logits, answers[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 99:
            print(f"step {step + 1}: loss {loss.item():.3f}")

    state = {name: value.detach().half().contiguous() for name, value in model.state_dict().items()}
    unseen = ~torch.isin(torch.arange(49408), tokens)
    state["token_embedding.weight"][unseen] = 0  # untrained rows; as zeros they compress to nothing
    TARGET.mkdir(parents=True, exist_ok=True)
    save_file(state, TARGET / "open_clip_model.safetensors")
    (TARGET / "open_clip_model.safetensors").chmod(0o644)
    (TARGET / "open_clip_config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")


if __name__ == "__main__":
    main()
