"""A chart, and how matplotlib draws it. That is imported on the first drawing, so that scoring does not wait for it.

Sizes are in points, which a page shows as pixels. The caller's matplotlib settings neither count nor change.
"""

import io
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, SOFT, LINE = "#1a202c", "#5a6678", "#e2e8f0"
BLUE, PALE_BLUE, ORANGE = "#2b6cb0", "#dbe9f8", "#dd6b20"  # blue and orange differ under every common colour blindness
FONT, FONT_SIZE = "DejaVu Sans", 12
_STYLE = {
    "font.family": FONT,
    "font.enable_last_resort": False,
    "font.size": FONT_SIZE,
    "text.color": INK,
    "text.parse_math": False,
    "text.hinting": "no_hinting",
    "axes.labelcolor": SOFT,
    "xtick.labelcolor": SOFT,
    "ytick.labelcolor": SOFT,
    "xtick.bottom": False,
    "ytick.left": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "scanjudge",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}
_WORDS = r"[^ _/-]+[ _/-]*|[ _/-]+"
_CAPITALISED = r"[A-Z]+[^A-Z]*|[^A-Z]+"
_settings_lock = threading.RLock()


@dataclass(frozen=True)
class Chart:
    """`margins` lie to the left of the axes, below, to the right and above. A template shows it as `{{ chart }}`.

    `on_paper` is the same chart in another layout, for the PDF of one that is too tall for a sheet.
    """

    title: str
    width: float
    height: float
    margins: tuple[float, float, float, float]
    draw: Callable[["Axes"], None]
    on_paper: "Chart | None" = None

    def __html__(self) -> Markup:
        """The text stays text, in the page's font."""
        file = io.StringIO()
        with styled():
            from matplotlib.backends.backend_svg import FigureCanvasSVG

            FigureCanvasSVG(self.figure()).print_svg(file)  # type: ignore[no-untyped-call]
        shapes = file.getvalue().partition("</defs>")[2]  # what comes before would style the whole page
        shapes = re.sub(r'<g id="\w+"', "<g", shapes)
        shapes = re.sub(rf"(<text [^>]*?)font-family: '{FONT}'; ?", r"\1", shapes)
        frame = Markup(
            '<svg class="chart" viewBox="0 0 {0:.0f} {1:.0f}" role="img" aria-label="{2}" stroke-linejoin="round" '
            'style="display:block;width:100%;max-width:{3:.0f}px">'
        )
        return frame.format(self.width, self.height, self.title, 1.15 * self.width) + Markup(shapes)

    def figure(self) -> "Figure":
        """Call it, and save the figure, under `styled`."""
        from matplotlib.figure import Figure

        figure = Figure((self.width / 72, self.height / 72), dpi=72, frameon=False)
        left, below, right, above = self.margins
        across, up = (self.width - left - right) / self.width, (self.height - below - above) / self.height
        axes = figure.add_axes((left / self.width, below / self.height, across, up), frame_on=False)
        self.draw(axes)
        for artist in axes.get_children():
            artist.set_clip_on(False)  # a clip path is found by its id, which fails among a page's hidden charts
        return figure


@contextmanager
def styled() -> Iterator[None]:
    """Also silences what matplotlib says of a home that it cannot write to, and of glyphs that a browser supplies."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("matplotlib", "fontTools"))}
    with _settings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for logger in levels:
            logger.setLevel(logging.ERROR)
        try:
            import matplotlib.style

            with matplotlib.style.context(["default", _STYLE]):
                yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)


@cache
def _advance(character: str) -> float:
    with styled():
        from matplotlib.font_manager import FontProperties
        from matplotlib.textpath import text_to_path

        def width(text: str) -> float:
            return float(text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0])

        return width(f"|{character}|") - width("||")


def text_width(text: str) -> float:
    """In matplotlib's own font, which is as wide as any that a browser is likely to choose."""
    return sum(map(_advance, text))


def wrapped(name: str, width: float) -> list[str]:
    """The whole name on lines of that width, broken after a separator, or else before a capital, or else anywhere."""
    printable = "".join(character if character.isprintable() else " " for character in name)
    lines = [""]
    for piece in _pieces(printable, width, (_WORDS, _CAPITALISED, ".")):
        if text_width(lines[-1] + piece) > width:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def _pieces(text: str, width: float, patterns: Sequence[str]) -> Iterator[str]:
    """Each pattern splits what the one before it left too wide."""
    if not patterns or text_width(text) <= width:
        yield text
        return
    for piece in re.findall(patterns[0], text):
        yield from _pieces(piece, width, patterns[1:])
