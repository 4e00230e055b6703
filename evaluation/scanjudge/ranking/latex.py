"""Text and tables for LaTeX without any package, and how wide they are."""

import math
import re
import unicodedata
from collections.abc import Sequence

from scanjudge.core.console import log
from scanjudge.core.errors import excerpt

PAGE_WIDTH_PT, _COLUMN_WIDTH_PT = 345, 225  # of the text in the class `article`, and of one of its two columns
_NAMES_WIDTH_PT, _PADDING_PT = 95, 4
_ROOM_PT = 510  # the height of that text, less a table's header and gaps
_LINE_PT, _CAPTION_LINE_PT = 9.5, 12
_CAPTION_SCALE = 10 / 8  # of its font
_FIRST_LINE, _LAST_LINE = r"\begin{tabular}[t]{@{}l@{}}", r"\end{tabular}"
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega mu"
)
_GREEK = dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩµ", _GREEK_NAMES.split(), strict=True))
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#{}"},
    **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # noqa: RUF001
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": "{}`{}",
    "[": "{[}",
    "]": "{]}",
}
# What pdflatex sets beyond ASCII: a letter with one of TeX's accents, and these signs.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_SIGNS = "ßæÆœŒøØłŁı–—‘’“”…°±×²³"  # noqa: RUF001
# LaTeX turns \@nodocument into \relax when a document begins.
_OPENING = r"""\def\scanjudgeend{}
\expandafter\ifx\csname @nodocument\endcsname\relax\else
  \documentclass{article}\begin{document}\def\scanjudgeend{\end{document}}
\fi
"""
Rows = Sequence[Sequence[str]]  # the header first


def escaped(text: str) -> str:
    plain = unicodedata.normalize("NFC", text).translate(str.maketrans(_ESCAPES))
    return re.sub(r"([-',])(?=\1)", r"\1{}", plain)  # doubled, they would join into another sign


def stacked(upper: str, lower: str) -> str:
    """A cell of two lines."""
    return rf"{_FIRST_LINE}{upper}\\{lower}{_LAST_LINE}"


def _cell_width_pt(cell: str) -> float:
    """A little more than Computer Modern takes at 8 pt."""
    lines = cell.removeprefix(_FIRST_LINE).removesuffix(_LAST_LINE)
    signs = re.sub(r"\\[a-zA-Z]+", "M", re.sub(r"\\textbf|\\allowbreak", "", lines))
    shown = [re.sub(r"[\\{}$^]", "", line) for line in signs.split(r"\\")]
    widest = max(sum(map(_character_width_pt, line)) for line in shown)
    return widest * (1.12 if r"\textbf" in cell and _FIRST_LINE not in cell else 1)


def _character_width_pt(character: str) -> float:
    if character in " .,()il":
        return 3.1
    return 7.2 if character.isupper() or character in "mw%&#@+=" else 4.5


def _column_widths_pt(rows: Rows) -> list[float]:
    return [max(map(_cell_width_pt, cells)) for cells in zip(*rows, strict=True)]


def _total_pt(widths_pt: Sequence[float]) -> float:
    return sum(widths_pt) + 2 * _PADDING_PT * len(widths_pt)


def least_width_pt(rows: Rows, names: int) -> float:
    """With long names wrapped. They are in the column `names`."""
    widths_pt = _column_widths_pt(rows)
    widths_pt[names] = min(widths_pt[names], _NAMES_WIDTH_PT)
    return _total_pt(widths_pt)


def _lines_of(text: str, width_pt: float) -> int:
    """How many it takes when it is wrapped."""
    lines, used_pt = 1, 0.0
    for word in re.split(r"(?<= )|\\allowbreak\{\}", text):
        word_pt = _cell_width_pt(word)
        if used_pt and used_pt + word_pt > width_pt:
            lines += 1
            used_pt = 0.0
        used_pt += word_pt
    return lines


def _by_page(body: Rows, names: int, names_width_pt: float, caption: str) -> list[Rows]:
    """LaTeX would let the last rows of a long table run off the page."""
    pages: list[list[Sequence[str]]] = [[]]
    used_pt: float = _CAPTION_LINE_PT * _lines_of(caption, PAGE_WIDTH_PT / _CAPTION_SCALE)
    for row in body:
        is_stacked = any(_FIRST_LINE in cell for cell in row)
        height_pt = _LINE_PT * max(_lines_of(row[names], names_width_pt), 2 if is_stacked else 1)
        if pages[-1] and used_pt + height_pt > _ROOM_PT:
            pages.append([])
            used_pt = _CAPTION_LINE_PT
        pages[-1].append(row)
        used_pt += height_pt
    return list(pages)


def table(rows: Rows, names: int, caption: str) -> str:
    """One that is too wide for a column spans both columns of a paper that has two. A long one is continued."""
    width_pt = _total_pt(_column_widths_pt(rows))
    environment = "table*" if width_pt > _COLUMN_WIDTH_PT else "table"
    alignments = ["l"] * len(rows[0])
    names_width_pt = math.inf
    if width_pt > max(PAGE_WIDTH_PT, least_width_pt(rows, names)):
        names_width_pt = int(_NAMES_WIDTH_PT + max(PAGE_WIDTH_PT - least_width_pt(rows, names), 0))
        alignments[names] = f"p{{{names_width_pt}pt}}"

    def line(row: Sequence[str]) -> str:
        cells = list(row)
        if math.isfinite(names_width_pt):
            cells[names] = rf"\raggedright {row[names]}"
        return rf"{' & '.join(cells)} \\"

    lines = []
    for number, body in enumerate(_by_page(rows[1:], names, names_width_pt, caption)):
        lines += [
            rf"\begin{{{environment}}}[htbp]",
            rf"\caption{{{'The previous table, continued.' if number else caption}}}",
            rf"\smallskip\centering\footnotesize\setlength{{\tabcolsep}}{{{_PADDING_PT}pt}}",
            rf"\begin{{tabular}}{{{''.join(alignments)}}}",
            r"\hline",
            line(rows[0]),
            r"\hline",
            *map(line, body),
            r"\hline",
            r"\end{tabular}",
            rf"\end{{{environment}}}",
        ]
    return "\n".join(lines)


def _needs_a_font(character: str) -> bool:
    is_accented = character < "\u0180" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    return not (character.isascii() or is_accented or character in _SIGNS)


def document(tables: Sequence[str]) -> str:
    """Gives a notice if pdflatex cannot set it."""
    use = r"% Use \input{table} in a paper, or compile this file alone. It needs no package."
    if foreign := [character for character in dict.fromkeys("".join(tables)) if _needs_a_font(character)]:
        need = "a document with a font for them, such as one for XeLaTeX with fontspec"
        log.warning("Notice: plain pdflatex cannot set %s in table.tex. It needs %s.", excerpt(foreign), need)
        use = rf"% Use \input{{table}} in a paper. Some characters need {need}."
    return "\n".join([use, _OPENING, *tables, "\\scanjudgeend\n"])
