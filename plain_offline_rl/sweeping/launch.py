"""Start a list of runs on this machine."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass
class Job:
    command: list[str]
    folder: Path
    variables: dict[str, str]

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def start(self, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        with self.log.open("a") as log:
            env = variables | os.environ | self.variables
            return subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)


def run_locally(jobs: list[Job], workers: int) -> list[Job]:
    """Keep `workers` jobs going, and give those that failed."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count())))).split(",")
    share = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(1, CORES // workers))}  # training itself takes one thread
    waiting = jobs[::-1]
    failed = []
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    # A shell's background job ignores SIGINT, and its runs would inherit that
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with tqdm(total=len(jobs), unit="run", disable=None) as bar:
            while waiting or running:
                for slot in range(workers):
                    if slot in running and running[slot][1].poll() is not None:
                        job, process = running.pop(slot)
                        failed += [job] if process.returncode else []
                        bar.update()
                        bar.write(f"{'Failed' if process.returncode else 'Finished'} {job.folder}")
                    if slot not in running and waiting:
                        job = waiting.pop()
                        job.variables["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
                        running[slot] = job, job.start(share)
                time.sleep(0.1)
    finally:
        stop([process for _, process in running.values()])
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return failed


def stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """Give them a moment to close their W&B runs. Killing is safe too, as a run resumes from its last checkpoint."""
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        for process in processes:
            if sys.platform != "win32":  # which cannot send this, but passes Ctrl-C to all processes of a console
                process.send_signal(signal.SIGINT)
        for process in processes:
            process.wait(10)
    for process in processes:
        process.kill()
        process.wait()
