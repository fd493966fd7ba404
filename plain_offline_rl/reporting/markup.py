"""Tables as Markdown and CSV. Whatever a cell holds stays text."""

import re
from collections.abc import Sequence

Row = Sequence[str]


def csv_text(text: str) -> str:
    """A spreadsheet would take some text for a formula."""
    return "'" + text if text.lstrip().startswith(tuple("=+-@")) else text


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def markdown(header: Row, rows: Sequence[Row]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)
