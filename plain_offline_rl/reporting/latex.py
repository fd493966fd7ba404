"""The one writer of LaTeX tables. Whatever a user named stays text."""

import re
from collections.abc import Sequence

LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "→": r"$\to$",
    "\n": " ",
}


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(LATEX)))


def tabular(alignment: str, groups: Sequence[Sequence[Sequence[str]]], booktabs: bool = False) -> str:
    """Groups of rows between rules, the header first. The cells are LaTeX already."""
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else 3 * (r"\hline",)
    lines = [rf"\begin{{tabular}}{{{alignment}}}"]
    for number, rows in enumerate(groups):
        lines.append(middle if number else top)
        lines += [" & ".join(row) + r" \\" for row in rows]
    return "\n".join([*lines, bottom, r"\end{tabular}", ""])


def latex(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of plain text, which needs no package."""
    first, *rest = ([*map(latex_text, row)] for row in [header, *rows])
    return tabular("l" * len(header), [[first], rest])
