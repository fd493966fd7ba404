"""Start a list of runs on this machine."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from plain_offline_rl.sweeping.slots import CORES, Slot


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


def lacked_memory(job: Job, log_start: int) -> bool:
    """Whether this start of it found no room on its GPU."""
    return bool(re.search(rb"CUDA (error: )?out of memory|_ALLOC_FAILED", job.log.read_bytes()[log_start:]))


def run_locally(jobs: list[Job], slots: list[Slot]) -> list[Job]:
    """Keep a job going in each slot, and give those that failed.

    A job that finds its GPU full waits for another turn, and its slot closes, unless that is the card's last.
    """
    share = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(1, CORES // len(slots)))}  # training itself takes one thread
    waiting = jobs[::-1]
    failed = []
    open_slots = dict(enumerate(slots))
    running: dict[int, tuple[Job, subprocess.Popen[bytes], int]] = {}
    # A shell's background job ignores SIGINT, and its runs would inherit that
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with tqdm(total=len(jobs), unit="run", disable=None) as bar:
            while waiting or running:
                for slot in [slot for slot in running if running[slot][1].poll() is not None]:
                    job, process, log_start = running.pop(slot)
                    shares_card = [*open_slots.values()].count(slots[slot]) > 1
                    if process.returncode and shares_card and lacked_memory(job, log_start):
                        del open_slots[slot]
                        waiting.append(job)
                        bar.write(f"No room on the GPU for {job.folder}, so {len(open_slots)} runs now go at a time")
                    else:
                        failed += [job] if process.returncode else []
                        bar.update()
                        bar.write(f"{'Failed' if process.returncode else 'Finished'} {job.folder}")
                for slot in sorted(open_slots.keys() - running.keys())[: len(waiting)]:
                    job = waiting.pop()
                    job.variables |= slots[slot]
                    log_start = job.log.stat().st_size if job.log.exists() else 0
                    running[slot] = job, job.start(share), log_start
                time.sleep(0.1)
    finally:
        stop([process for _, process, _ in running.values()])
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
