"""Writing a tool's result."""

import tempfile
from pathlib import Path


def write_whole(path: Path, contents: bytes) -> None:
    """All or nothing, so that a kill or a full disk leaves no cut file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(contents)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
