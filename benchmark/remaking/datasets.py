"""Which recipe makes which dataset."""

from pathlib import Path

from plain_offline_rl.collecting import collect
from plain_offline_rl.contract import Arrays
from plain_offline_rl.files import as_hdf5, write_whole
from remaking import antmaze, door, locomotion


def is_stand_in(env_id: str) -> bool:
    """Its recipe was tuned to match the official file, or uses another policy than that file's."""
    return "medium-expert" in env_id or "medium-replay" in env_id


def path_of(env_id: str, folder: Path) -> Path:
    return folder / f"{env_id}-{'stand-in' if is_stand_in(env_id) else 'regenerated'}.hdf5"


def make_rows(env_id: str, rows: int, sources: Path, folder: Path) -> Arrays:
    if env_id in antmaze.IDS:
        return antmaze.make(env_id, rows, sources)
    if env_id == "door-human-v1":
        return door.make(env_id, sources)
    if "medium-replay" in env_id:
        return locomotion.medium_replay(env_id, rows, folder / f"sac-{env_id}")
    if "medium-expert" in env_id:
        return locomotion.medium_expert(env_id, rows, sources)
    return locomotion.medium(env_id, rows, sources)


def remake(env_id: str, rows: int, sources: Path, folder: Path) -> Path:
    """The dataset's file in `folder`, which is made if it is missing."""
    path = path_of(env_id, folder)
    if path.exists():
        return path
    if env_id.startswith("pointmaze"):
        collect.main([f"--env={env_id}", f"--rows={rows}", f"--out={path}", "--oracle"])
    else:
        write_whole(path, as_hdf5(make_rows(env_id, rows, sources, folder), {"env": env_id}, **collect.COMPRESSED))
    return path
