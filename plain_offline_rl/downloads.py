"""Official datasets: from a benchmark's own cache, or downloaded into it."""

import math
import os
import zipfile
from pathlib import Path

import h5py
import requests
from tqdm import tqdm

from offline_tasks import TASKS, d4rl_cache
from offline_tasks.facts import TaskFacts
from plain_offline_rl.contract import Env
from plain_offline_rl.errors import InputError, require
from plain_offline_rl.files import atomic_write

D4RL_MIRROR = "https://huggingface.co/datasets/imone/D4RL/resolve/main"


def download(path: Path, hosts: list[str]) -> Path:
    """If `path` is missing, fetch it from the first host that has a whole file of that name."""
    if path.exists():
        return path
    reader = zipfile.ZipFile if path.suffix == ".npz" else h5py.File
    failures = []
    for host in hosts:
        source = f"{host.rstrip('/')}/{path.name}"
        print("Downloading", source)
        try:
            with requests.get(source, stream=True, timeout=30) as response, atomic_write(path) as file:
                response.raise_for_status()
                megabytes = math.ceil(int(response.headers.get("Content-Length", 0)) / 10**6)
                file.writelines(tqdm(response.iter_content(10**6), total=megabytes, unit="MB", disable=None))
                reader(file).close()  # an error page or a cut file does not open
            return path
        except (OSError, zipfile.BadZipFile) as error:
            failures.append(f"{source} ({error})")
    raise InputError(f"could not download {' or '.join(failures)}. Get the file by hand and save it as {path}")


def find_dataset(env_id: str, env: Env) -> Path:
    """The task's official file, which is downloaded once into its benchmark's own cache."""
    task: TaskFacts = env.metadata
    if "dataset_path" in task:
        return Path(task["dataset_path"])
    url = task.get("dataset_url") or TASKS.get(env_id, {}).get("url", "")
    require(url, f"--env {env_id} has no dataset of its own: give --dataset FILE")
    host, name = url.rsplit("/", 1)
    own_mirrors = os.getenv("D4RL_MIRROR", "").split()
    if "dataset_cache" in task:  # a user's mirror may hold D4RL's files alone
        return download(Path(task["dataset_cache"], name).expanduser(), [*own_mirrors, host, task["dataset_mirror"]])
    return download(d4rl_cache() / name, own_mirrors or [host.replace("http:", "https:"), D4RL_MIRROR])
