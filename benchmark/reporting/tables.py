"""Tables as Markdown, LaTeX and CSV. Whatever a cell holds stays text."""

import re
from collections.abc import Sequence

Row = Sequence[str]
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
    "\n": " ",
}


def csv_text(text: str) -> str:
    """A spreadsheet would take some text for a formula."""
    return "'" + text if text.lstrip().startswith(tuple("=+-@")) else text


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def markdown(header: Row, rows: Sequence[Row]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(LATEX)))


def latex(header: Row, rows: Sequence[Row]) -> str:
    """A `tabular` that needs no package."""
    first, *rest = (" & ".join(map(latex_text, line)) + r" \\" for line in [header, *rows])
    lines = [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\hline", first, r"\hline", *rest, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
