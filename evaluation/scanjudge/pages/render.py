"""Renders a page. The templates escape every value."""

from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from scanjudge.core.version import __version__
from scanjudge.io.folders import write_text
from scanjudge.pages import charts, slices
from scanjudge.results.model import rounded


def _brief(value: float) -> str:
    decimals = 0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 3
    return f"{value + 0.0:.{decimals}f}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": lambda value: f"{rounded(value):.4f}", "brief": _brief}
    environment.globals |= {"charts": charts, "slices": slices, "version": __version__}
    return environment


def render(path: Path, template: str, **values: object) -> None:
    write_text(path, _environment().get_template(template).render(values))


def fragment(template: Path | str, **values: object) -> Markup:
    """Part of a page, from a template's file or text."""
    text = template.read_text(encoding="utf-8") if isinstance(template, Path) else template
    return Markup(_environment().from_string(text).render(values))
