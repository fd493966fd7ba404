"""Write the replay buffer of a run of td3.py as a dataset, oldest row first. The run need not have finished.

python tools/save_buffer.py runs/mine --out data.hdf5
"""

import io
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import h5py
import torch
import tyro

from author import script_of
from output import write_whole


@dataclass
class Args:
    run: tyro.conf.Positional[Path]  # the run's folder
    out: Path  # the .hdf5 file to write
    script: Path | None = None  # the fork of td3.py that made the run


def read_buffer(script: ModuleType, folder: Path) -> dict[str, torch.Tensor]:
    """In D4RL's layout, and in the task's own units."""
    checkpoint = script.load_checkpoint(folder / "last.pt")
    script.require(checkpoint.get("buffer"), f"{folder} has saved no rows yet")
    checkpoint["args"]["device"] = "cpu"
    buffer = script.Buffer({key: torch.zeros(shape) for key, shape in checkpoint["shapes"].items()}, folder, checkpoint)
    rows = script.take(buffer.data, buffer.places(max(buffer.count - buffer.capacity, 0), buffer.count))
    scaling = checkpoint["scaling"]
    for key in ("observations", "next_observations"):
        rows[key] = scaling["obs_mean"] + scaling["obs_std"] * rows[key]
    rows["actions"] = scaling["action_center"] + scaling["action_radius"] * rows["actions"]
    rows["terminals"] = rows["terminals"].bool()
    rows["timeouts"] = rows.pop("episode_ends").bool() & ~rows["terminals"]
    return rows


def save_buffer(script: ModuleType, args: Args) -> None:
    script.require(args.out.suffix.lower() in (".hdf5", ".h5"), "--out must end in .hdf5 or .h5")
    script.require(not args.out.exists(), f"{args.out} already exists")
    rows = read_buffer(script, args.run)
    contents = io.BytesIO()  # as h5py crashes when a write to the disk fails
    with h5py.File(contents, "w") as file:
        for key, column in rows.items():
            file[key] = column.numpy()
    write_whole(args.out, contents.getvalue())
    print(f"Wrote {len(rows['actions']):,} rows to {args.out}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    with script_of(args.run / "last.pt", args.script, only="td3") as script:
        save_buffer(script, args)


if __name__ == "__main__":
    main()
