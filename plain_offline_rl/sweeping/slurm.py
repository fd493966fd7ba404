"""Submit a list of runs to Slurm."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from plain_offline_rl.errors import InputError, needs_extra, require
from plain_offline_rl.sweeping.launch import Job


def unqueued(jobs: list[Job]) -> list[Job]:
    queue = subprocess.run(["squeue", "--me", "--array", "--noheader", "--format=%i"], capture_output=True, text=True)
    require(queue.returncode == 0, f"squeue failed: {queue.stderr}")
    records = [job.folder / "slurm_job.txt" for job in jobs]
    ids = [record.read_text() if record.exists() else None for record in records]
    return [job for job, job_id in zip(jobs, ids, strict=True) if job_id not in queue.stdout.split()]


def submit(jobs: list[Job], logs: Path, options: dict[str, str]) -> None:
    """One job array, without the runs that an earlier one still holds. `options` are sbatch's, and win over ours."""
    with needs_extra("benchmark"):
        import submitit

    class Requeued(submitit.helpers.Checkpointable):  # local, so that the node needs no import to unpickle it
        def __call__(self, command: list[str], log: str, variables: dict[str, str]) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the run inherits this, and lives until it is requeued
            with open(log, "a") as file:
                subprocess.run(command, stdout=file, stderr=file, env=os.environ | variables, check=True)

    new = unqueued(jobs)
    executor: Any = submitit.SlurmExecutor(logs, max_num_timeout=1000)
    theirs = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
    ours = {"job_name": logs.parent.name, "time": 240, "wckey": None}
    executor.update_parameters(**ours, additional_parameters={"requeue": True} | theirs)
    try:
        with executor.batch(allow_implicit_submissions=False):
            submitted = [executor.submit(Requeued(), job.command, str(job.log), job.variables) for job in new]
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the runs: {error}") from error
    for job, submission in zip(new, submitted, strict=True):
        (job.folder / "slurm_job.txt").write_text(submission.job_id)
    print(f"Submitted {len(new)} runs, and {len(jobs) - len(new)} were in the queue already. `squeue --me` lists them")
