"""Writing a file whole or not at all, and the few formats that several commands share."""

import csv
import hashlib
import io
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py

from plain_offline_rl.errors import blame, require

HDF5 = ".hdf5", ".h5"


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is whole, so that a kill or a full disk leaves the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Those that killed writers of `path` left behind."""
    for draft in path.parent.glob(f"{path.name}.{'[0-9a-f]' * 16}.partial"):
        draft.unlink()


def write_whole(path: Path, contents: bytes | memoryview) -> None:
    """A file that has these contents already is left alone."""
    with blame(f"cannot write {path}", OSError):
        if not path.exists() or path.read_bytes() != contents:
            with atomic_write(path) as file:
                file.write(contents)


def check_new_dataset(path: Path) -> None:
    require(path.suffix.lower() in HDF5, "--out must end in .hdf5 or .h5")
    require(not path.exists(), f"{path} already exists")


def as_hdf5(columns: Mapping[str, Any], attributes: Mapping[str, Any] | None = None, **options: Any) -> memoryview:
    """Made in memory, as h5py crashes when a write to the disk fails. `options` are those of each column."""
    contents = io.BytesIO()
    with h5py.File(contents, "w") as file:
        for key, column in columns.items():
            file.create_dataset(key, data=column, **options)
        file.attrs.update(attributes or {})
    return contents.getbuffer()


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def sha256(path: str | Path) -> str:
    with blame(path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
