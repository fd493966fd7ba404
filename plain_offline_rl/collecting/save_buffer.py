"""Write the replay buffer of a run of td3.py or rlpd.py as a dataset, oldest row first. The run need not have finished.

plain-offline-rl save-buffer runs/mine --out data.hdf5
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Arrays, Checkpoint
from plain_offline_rl.errors import blame, require
from plain_offline_rl.files import as_hdf5, check_new_dataset, write_whole
from plain_offline_rl.migrations import config_from


@dataclass
class Args:
    run: tyro.conf.Positional[Path]  # the run's folder
    out: Path  # the .hdf5 file to write
    script: Path | None = None  # not needed, as a run says what its buffer holds


def read_rows(folder: Path, checkpoint: Checkpoint) -> Arrays:
    """The latest of its own that fit the buffer, in the agent's units."""
    files = []
    for first, end in checkpoint["buffer"]:
        path = folder / f"buffer/rows-{first}-{end}.npz"
        with blame(f"cannot read the buffer's {path}", Exception), np.load(path) as file:
            files.append(dict(file))
    capacity = checkpoint["args"].get("buffer_size") or checkpoint["args"]["max_timesteps"]
    return {key: np.concatenate([file[key] for file in files])[-capacity:] for key in files[0]}


def read_buffer(folder: Path) -> Arrays:
    """In D4RL's layout, and in the task's own units."""
    checkpoint = read_checkpoint(folder / "last.pt")
    fits = config_from(checkpoint)["provenance"]["traits"].get("buffer_is_dataset")
    require(fits, f"this command is for td3.py, rlpd.py and their forks, not for {checkpoint['script']}.py")
    require(checkpoint.get("buffer"), f"{folder} has saved no rows yet")
    rows = read_rows(folder, checkpoint)
    scaling = {key: value.numpy() for key, value in checkpoint["scaling"].items()}
    for key in ("observations", "next_observations"):
        rows[key] = scaling["obs_mean"] + scaling["obs_std"] * rows[key]
    rows["actions"] = scaling["action_center"] + scaling["action_radius"] * rows["actions"]
    rows["actions"] = rows["actions"].clip(*scaling["action_limits"])
    rows["terminals"] = rows["terminals"].astype(bool)
    rows["timeouts"] = rows.pop("episode_ends").astype(bool) & ~rows["terminals"]
    return rows


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    check_new_dataset(args.out)
    rows = read_buffer(args.run)
    write_whole(args.out, as_hdf5(rows))
    print(f"Wrote {len(rows['actions']):,} rows to {args.out}")
