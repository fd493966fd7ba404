"""Tells a section that a user edited from one that is only old, by the digests of every version that was synced."""

import hashlib
import json
from pathlib import Path


def digest(section: str) -> str:
    lines = [line.rstrip() for line in section.splitlines()]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.digests: dict[str, list[str]] = json.loads(path.read_bytes())

    def is_edited(self, name: str, section: str) -> bool:
        """A section of the user's own, whose name we never used, has no original to differ from."""
        return name in self.digests and digest(section) not in self.digests[name]

    def add(self, sections: dict[str, str]) -> list[str]:
        """Gives the names of those that were not known."""
        unknown = [name for name, text in sections.items() if digest(text) not in self.digests.get(name, [])]
        for name in unknown:
            self.digests.setdefault(name, []).append(digest(sections[name]))
        return unknown

    def save(self) -> None:
        self.path.write_text(json.dumps(self.digests, indent=2, sort_keys=True) + "\n")
