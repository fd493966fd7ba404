"""Official datasets: from a benchmark's own cache, or downloaded into it."""

import math
import os
import zipfile
from pathlib import Path

import h5py
import requests
from tqdm import tqdm

from plain_offline_rl.aliases import Env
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


def d4rl_cache() -> Path:
    return Path(os.getenv("D4RL_DATASET_DIR", "~/.d4rl/datasets")).expanduser()


def own_mirrors() -> list[str]:
    return os.getenv("D4RL_MIRROR", "").split()


def download_d4rl(url: str) -> Path:
    host, name = url.replace("http:", "https:").rsplit("/", 1)
    return download(d4rl_cache() / name, own_mirrors() or [host, D4RL_MIRROR])


def official_dataset(env_id: str, env: Env) -> Path:
    if "dataset_path" in env.metadata:
        return Path(env.metadata["dataset_path"])
    require("dataset_url" in env.metadata, f"--env {env_id} has no dataset of its own: give --dataset FILE")
    return env.metadata.get("download", download_d4rl)(env.metadata["dataset_url"])
