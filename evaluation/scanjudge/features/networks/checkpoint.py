"""Loads weight files strictly, without running pickled code, and readies a network for inference."""

import itertools
import pickle
import warnings
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from scanjudge.core.errors import ChallengeError, excerpt, raise_if_machine_fault

Network = TypeVar("Network", bound=nn.Module)


def read_tensors(path: Path, container: str | None = None) -> dict[str, Tensor]:
    """Tensors are mapped, not read, so those that no metric uses cost no memory."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        with warnings.catch_warnings(action="ignore"):
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        state = state[container] if container else state
        return {name.removeprefix("module."): value for name, value in state.items()}
    except pickle.UnpicklingError:
        cause = "it is no checkpoint, or it holds pickled code, which is never run"
    except Exception as error:  # each file format has exception types of its own
        raise_if_machine_fault(error)
        cause = f"it is damaged or of another layout ({type(error).__name__})"
    raise ChallengeError(f"The weight file {path.name} cannot be loaded: {cause}.")


def require_shapes(tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]], path: Path) -> None:
    """Exactly these tensors: a network never runs with a part of it left random or left out."""
    misshapen = [name for name in shapes if name in tensors and getattr(tensors[name], "shape", None) != shapes[name]]
    require_fit(path, lacking=set(shapes) - set(tensors), unknown=set(tensors) - set(shapes), misshapen=misshapen)


def require_fit(path: Path, *, lacking: Collection[str], unknown: Collection[str], misshapen: Collection[str]) -> None:
    faults = {"lacks": lacking, "has unknown": unknown, "has misshapen": misshapen}
    if found := [f"{fault} {excerpt(sorted(names), 3)}" for fault, names in faults.items() if names]:
        raise ChallengeError(f"The weight file {path.name} does not fit its network: it {'; '.join(found)}.")


def fill(network: Network, tensors: Mapping[str, Tensor], path: Path, unused: tuple[str, ...] = ()) -> Network:
    """Load every parameter. Names that start with one of `unused` are passed over."""

    def matters(name: str) -> bool:
        return not name.startswith(unused) and not name.endswith(("num_batches_tracked", "position_ids"))

    wanted = {name: tuple(value.shape) for name, value in network.state_dict().items() if matters(name)}
    given = {name: value for name, value in tensors.items() if matters(name)}
    require_shapes(given, wanted, path)
    network.load_state_dict(given, strict=False)
    return network.eval().requires_grad_(False)


def with_folded_norms(network: Network) -> Network:
    """Fold each batch norm into the convolution declared before it."""
    for module in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
    return network
