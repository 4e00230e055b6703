"""Describes the package's public interface as plain data. tests/data/interface-1.json is that of release 663d5ec."""

import dataclasses
import importlib
import inspect

import typer

PACKAGES = ("scanjudge", "scanjudge.metrics", "scanjudge.inference")
RETURNED = (
    "scanjudge.benchmark.Report",
    "scanjudge.inference.run.predict",
    "scanjudge.layouts.Layout",
    "scanjudge.errors.Finding",
    "scanjudge.metrics.instances.LesionScores",
    "scanjudge.metrics.instances.PanopticScores",
    "scanjudge.metrics.surface.SurfaceDistances",
    "scanjudge.organiser.init.Initialised",
)


def parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": None if p.default is p.empty else repr(p.default)}
        for p in inspect.signature(function).parameters.values()
    ]


def describe(value):
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    if not inspect.isclass(value):
        return {}
    inherited = set(dir(Exception))
    members = {name: inspect.getattr_static(value, name) for name in dir(value) if name[0] != "_"}
    members = {name: member for name, member in members.items() if name not in inherited}
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    own_init = inspect.isfunction(value.__init__) and not getattr(value, "_is_protocol", False)
    return {
        "parameters": parameters(value) if own_init else [],
        "attributes": sorted({*members, *fields}),
        "methods": {name: parameters(member) for name, member in members.items() if inspect.isfunction(member)},
        "bases": [base.__name__ for base in value.__mro__[1:] if issubclass(base, BaseException)],
    }


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def public_names():
    listed = [f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__]
    return [*listed, *RETURNED]


def commands():
    app = typer.main.get_command(find("scanjudge.cli.commands.app"))
    return {
        name: {
            flag: {"required": option.required, "default": repr(option.default), "variable": option.envvar}
            for option in command.params
            for flag in (*option.opts, *option.secondary_opts)
        }
        for name, command in app.commands.items()
    }
