"""Readies a network to run: exported, on ONNX Runtime, for a CPU; on torch for a GPU; or as a plug-in built it."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from scanjudge.core.console import log
from scanjudge.core.errors import Finding, PluginError, blame_plugin
from scanjudge.core.types import Array
from scanjudge.features import exports
from scanjudge.features.backbones import Network
from scanjudge.features.batches import Step
from scanjudge.features.sessions import open_part
from scanjudge.features.weights import on_trial

Steps = dict[str, Step]  # a network's parts by name; most have one, `images`


def open_network(network: Network, device: str) -> Steps:
    if network.plugin:
        return {"images": _plugin_step(network, device)}
    if device == "cpu":
        try:
            exports.ensure(network)
        except exports.ExportError as error:
            log.warning("%s It runs on torch, which is slower.", error)
        else:
            return {name: Step(open_part(stages)) for name, stages in exports.stages(network).items()}
    from scanjudge.features.networks.torch_engine import torch_step

    parts = network.backbone.build(network.paths)
    return {name: torch_step(part.whole(), device) for name, part in parts.items()}


def _plugin_step(network: Network, device: str) -> Step:
    assert network.plugin
    what = f"the backbone {network.name} of {network.plugin.name}"
    with on_trial(dict(network.files).values()), blame_plugin(network.plugin.name, f"building {what}"):
        built = network.backbone.build(network.paths)
        step = Step(built)
        if "torch" in sys.modules and isinstance(built, sys.modules["torch"].nn.Module):
            from scanjudge.features.networks.torch_engine import torch_step

            step = torch_step(built, device)
    return Step(_checked(step.run, what), step.on_gpu)


def _checked(run: Callable[[Array], Any], what: str) -> Callable[[Array], Array]:
    """Its errors have no subject, since only the caller knows the case."""
    widths: set[int] = set()

    def checked_run(batch: Array) -> Array:
        with blame_plugin("", what):
            rows = np.array(run(batch), np.float32)
        if rows.ndim != 2 or len(rows) != len(batch) or not rows.size:
            fault = "must return (n, features)"
        elif not np.isfinite(rows).all():
            fault = "returned NaN or infinity"
        elif widths - {rows.shape[1]}:
            fault = "must always return as many features"
        else:
            widths.add(rows.shape[1])
            return rows
        raise PluginError(Finding.general(f"{what} {fault}", f"got {rows.shape} for {batch.shape}"))

    return checked_run
