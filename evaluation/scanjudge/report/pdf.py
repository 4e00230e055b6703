"""Charts as PDFs, with their fonts embedded and no date, so that the same chart gives the same bytes."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from scanjudge.core.console import log
from scanjudge.core.errors import excerpt
from scanjudge.report.canvas import FONT, Chart, styled


def write_pdfs(folder: Path, charts: Mapping[str, Chart]) -> None:
    """Makes the folder, and `<name>.pdf` in it for each chart."""
    folder.mkdir()
    with styled(), tempfile.TemporaryDirectory(dir=folder) as scratch:
        from matplotlib import get_cachedir
        from matplotlib.backends.backend_pdf import FigureCanvasPdf
        from matplotlib.font_manager import FontProperties

        figures = {name: (chart.on_paper or chart).figure() for name, chart in charts.items()}
        labels = [label for figure in figures.values() for label in figure.axes[0].texts]
        fonts, lacking = _fonts_for({label.get_text() for label in labels})
        for number, (font, texts) in enumerate(fonts.items()):
            small = Path(scratch, f"{number}{Path(font).suffix}")
            _cut_down(font, "".join(texts), small)
            for label in labels:
                if label.get_text() in texts:
                    label.set_fontproperties(FontProperties(fname=small))
        for name, figure in figures.items():
            canvas = FigureCanvasPdf(figure)
            canvas.print_pdf(folder / f"{name}.pdf", metadata={"CreationDate": None})  # type: ignore[no-untyped-call]
        if lacking:
            log.warning(
                "Notice: the PDFs show boxes in %s, as no font has all their characters. Install one, such as "
                "Noto Sans CJK, and delete matplotlib's list of fonts in %s.",
                excerpt(sorted(lacking)),
                get_cachedir(),
            )


def _installed_fonts() -> Iterator[str]:
    """matplotlib's own first. Fonts of placeholders and of bitmaps are of no use."""
    from matplotlib.font_manager import FontProperties, findfont, fontManager

    yield findfont(FontProperties(family=[FONT]))
    upright = [font for font in fontManager.ttflist if font.style == "normal" and font.weight == 400]
    for font in sorted(upright, key=lambda font: ("Sans" not in font.name, font.name)):
        if not re.search("Last ?Resort|Emoji", font.name) and Path(font.fname).is_file():
            yield font.fname


def _fonts_for(texts: set[str]) -> tuple[dict[str, set[str]], set[str]]:
    """Each text under the first font that has all its characters. Those that none has are also given apart."""
    from matplotlib.ft2font import FT2Font

    fonts: dict[str, set[str]] = defaultdict(set)
    lacking = set(texts)
    for font in _installed_fonts():
        known = FT2Font(str(font)).get_charmap()
        if found := {text for text in lacking if all(ord(character) in known for character in text)}:
            fonts[font] = found
            lacking -= found
        if not lacking:
            break
    fonts[next(_installed_fonts())] |= lacking
    return fonts, lacking


def _cut_down(font: str, characters: str, target: Path) -> None:
    """matplotlib does this for each PDF, which on a whole font takes longer than all the drawing."""
    from fontTools import subset  # type: ignore[import-untyped]

    options = subset.Options(font_number=0, notdef_outline=True, layout_features=[], hinting=False)
    options.drop_tables += ["FFTM", "GPOS", "GSUB", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=characters + "lp")  # by these two, matplotlib measures a line's height
    with subset.load_font(font, options) as whole:
        subsetter.subset(whole)
        subset.save_font(whole, target, options)
