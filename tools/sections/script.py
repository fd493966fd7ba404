"""A script as its upper part and its named sections."""

import ast
import re
import tokenize
from dataclasses import dataclass
from pathlib import Path

MARKER = r"(?m)^# ======== The algorithm ends here\..*\n\s*"
HEADING = r"(?m)^(?=# ---- \S)"


class SyncError(ValueError):
    """Why a file cannot be synced."""


@dataclass
class Script:
    path: Path
    upper: str  # all that is above the marker
    marker: str
    sections: dict[str, str]  # each with its heading; any code before the first heading has the name ""
    encoding: str
    newline: str

    @classmethod
    def read(cls, path: Path) -> "Script":
        try:
            with tokenize.open(path) as file:
                text = file.read()
            ast.parse(text)
        except (SyntaxError, ValueError) as error:
            raise SyncError(f"{path} is not valid Python: {error}") from error
        marker = re.search(MARKER, text)
        if not marker:
            raise SyncError(f"{path} has no line that starts with '# ======== The algorithm ends here.'")
        sections = {}
        for section in filter(None, re.split(HEADING, text[marker.end() :])):
            name = section.splitlines()[0].removeprefix("# ----").strip() if re.match(HEADING, section) else ""
            if name in sections:
                raise SyncError(f"{path} has two sections named '{name}'")
            sections[name] = section.rstrip()
        newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
        return cls(path, text[: marker.start()], marker[0].rstrip(), sections, file.encoding, newline)

    @property
    def text(self) -> str:
        return self.upper + "\n\n\n".join([self.marker, *self.sections.values()]) + "\n"

    @property
    def contents(self) -> bytes:
        """With the file's own encoding and line ends."""
        return self.text.replace("\n", self.newline).encode(self.encoding)
