"""Seeded stand-in weights in the containers, and under the names, of the published files."""

import json
import shutil

import torch
from huggingface_hub import hf_hub_download

import ct_fixtures


def write_checkpoint(network, folder):
    manifest = json.loads((ct_fixtures.CHECKPOINTS / f"{network}.json").read_text())
    path = folder / manifest["file"]
    if not path.exists():
        state = {
            manifest["key_prefix"] + name: torch.from_numpy(v) for name, v in ct_fixtures.state_dict(network).items()
        }
        container = (
            {manifest["container_key"]: state, "optimizer": {"state": {}}} if manifest["container_key"] else state
        )
        with path.open("wb") as file:  # torchvision's SqueezeNet file predates the zip container
            torch.save(container, file, _use_new_zipfile_serialization=network != "squeezenet1_1")
    if network == "ct_clip":
        shutil.copyfile(bert_file("vocab.txt"), folder / "vocab.txt")
    return path


def bert_file(name):
    return hf_hub_download("google-bert/bert-base-uncased", name, revision="86b5e0934494bd15c9632b12f734a8a67f723594")
