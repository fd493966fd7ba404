"""A small log, the dataset that it gives, and a way to run the converter."""

from pathlib import Path

import h5py

from plain_offline_rl.logs import convert

HEADER = "run,t,x1,x2,u,r,fell,cut"
ROWS = [  # episode 2 terminates, and episode 10 is cut short
    "2,8,0.5,1,-1,1,0,0",
    "2,9,1.5,2,0.25,2,0,0",
    "2,10,2.5,3,0,3,1,0",
    "10,0,7,8,1,10,0,0",
    "10,1,8,9,0.5,20,0,0",
    "10,2,9,10,0.5,30,0,1",
]
EXPECTED = {
    "observations": [[0.5, 1], [1.5, 2], [2.5, 3], [7, 8], [8, 9]],
    "next_observations": [[1.5, 2], [2.5, 3], [2.5, 3], [8, 9], [9, 10]],
    "actions": [[-1], [0.25], [0], [1], [0.5]],
    "rewards": [1, 2, 3, 10, 20],
    "terminals": [False, False, True, False, False],
    "timeouts": [False, False, False, False, True],
}
CORE = ["--out", "out.hdf5", "--observations", "x*", "--actions", "u", "--reward", "r"]
ENDS = ["--terminated", "fell", "--truncated", "cut"]
ALL = [*CORE, *ENDS, "--episode", "run", "--time", "t"]
TEXT = "\n".join([HEADER, *ROWS]) + "\n"


def log(text=TEXT, name="log.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def converted(*flags):
    convert.main(list(flags))
    with h5py.File("out.hdf5") as file:
        data = {key: file[key][()].tolist() for key in file}
    Path("out.hdf5").replace("last.hdf5")
    return data


def table(header, rows, name="log.csv"):
    return log("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", name)


def with_column(index, cells):
    """The sample log with other cells in one column."""
    rows = [row.split(",") for row in ROWS]
    for row, cell in zip(rows, cells, strict=True):
        row[index] = cell
    return table(HEADER, rows)
