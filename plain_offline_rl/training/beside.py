"""Evaluation in another process while training goes on. It changes when a result is saved, and nothing else."""

import ast
import copy
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any
from unittest.mock import patch

import psutil

from plain_offline_rl.aliases import Args, Checkpoint, Policy, Row, Script
from plain_offline_rl.scoring.worker import Worker

VARIABLE = "OFFLINE_RL_EVALUATE_BESIDE"  # 0 for never, and 1 for even without a spare core
WORTH_IT = 30  # seconds of evaluation still to come
LATER: Row = {}  # what `evaluate` gives for a result that is not there yet
USUAL_BLOCK = """if evaluating:
    checkpoint |= snapshot(agent, args.device)
    result = evaluate(make_policy(checkpoint), args)
    progress.record(step, result)"""


def uses(tree: ast.AST, name: str) -> int:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return sum(node.id == name for node in names)


def can_serve(source: bytes) -> bool:
    """Whether the script does nothing with a result but record it, and can be imported to the same state."""
    tree = ast.parse(source)
    loops = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "fit"]
    blocks = [ast.unparse(node) for loop in loops for node in ast.walk(loop) if isinstance(node, ast.If)]
    only_records = USUAL_BLOCK in blocks and uses(loops[-1], "result") == uses(tree, "evaluate") == 1
    sets_globals = uses(tree, "globals") > 1 or any(isinstance(node, ast.Global) for node in ast.walk(tree))
    return only_records and uses(tree, "__name__") > 0 and not sets_globals


def has_spare_core() -> bool:
    """Of those that this process may use, since the last call."""
    busy = psutil.cpu_percent(percpu=True)
    cores = getattr(psutil.Process(), "cpu_affinity", lambda: range(len(busy)))()
    return sum(100 - busy[core] for core in cores if core < len(busy)) >= 70


class Evaluator:
    """It stands between the loop and both `evaluate` and `Progress.save`.

    A worker first repeats an evaluation that the run has made. It is trusted only if the results are equal.
    """

    def __init__(self, script: Script, source: bytes, progress: Any) -> None:
        self.script = script
        self.source = source
        self.progress = progress
        self.evaluate_here = script.evaluate
        self.save_now = progress.save
        self.forced = os.getenv(VARIABLE) == "1"
        self.worker: Any = None
        self.trial: tuple[Future, Row] | None = None  # the worker's first result, and the run's own
        self.waiting: tuple[Future, int, Checkpoint] | None = None
        self.seconds = 0.0  # of the latest evaluation in this process
        has_spare_core()

    def is_trusted(self) -> bool:
        if not self.trial or not (self.forced or self.trial[0].done()):
            return False
        if self.trial[0].result() != self.trial[1]:
            self.dismiss()
        return bool(self.trial)

    def dismiss(self) -> None:
        if self.trial:
            self.worker.close()
        self.trial = None

    def evaluate(self, policy: Policy, args: Args) -> Row:
        self.finish()
        if asdict(args) != self.progress.checkpoint["args"]:  # a fork has changed them, and the worker would not know
            self.dismiss()
        if self.is_trusted():
            return LATER
        start = time.perf_counter()
        result = self.evaluate_here(policy, args)
        self.seconds = time.perf_counter() - start
        return result

    def save(self, step: int, result: Row, checkpoint: Checkpoint) -> None:
        settings = checkpoint["args"]
        to_score = checkpoint | {"evals": [{"step": step}]}
        if result is LATER:
            frozen = copy.deepcopy(checkpoint | {"evals": None}) | {"evals": checkpoint["evals"]}
            self.waiting = self.worker.score(to_score), step, frozen
            return
        self.save_now(step, result, checkpoint)
        to_come = self.seconds * (settings["max_timesteps"] - step) / settings["eval_freq"]
        if not self.worker and (has_spare_core() and to_come > WORTH_IT or self.forced):
            self.worker = Worker(self.script, self.source)
            self.trial = self.worker.score(to_score), result

    def finish(self) -> None:
        """Wait for any result that is still to come, and save it with its own checkpoint."""
        if self.waiting:
            future, step, checkpoint = self.waiting
            self.waiting = None
            result = future.result()
            if result is None:
                self.dismiss()
                result = self.evaluate_here(self.script.make_policy(checkpoint), self.script.Args(**checkpoint["args"]))
            self.save_now(step, result, checkpoint)


class Steps:
    """The loop's progress bar. Between two steps, it saves a result that has come."""

    def __init__(self, bar: Any, evaluator: Evaluator) -> None:
        self.bar = bar
        self.evaluator = evaluator

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bar, name)

    def __len__(self) -> int:
        return len(self.bar)

    def __iter__(self) -> Iterator[int]:
        for step in self.bar:
            if self.evaluator.waiting and self.evaluator.waiting[0].done():
                self.evaluator.finish()
            yield step


@contextmanager
def evaluating_beside(script: Script, source: bytes, progress: Any) -> Iterator[None]:
    if os.getenv(VARIABLE) == "0" or not can_serve(source):
        yield
        return
    evaluator = Evaluator(script, source, progress)
    progress.save = evaluator.save
    progress.steps = Steps(progress.steps, evaluator)
    try:
        with patch.object(script, "evaluate", evaluator.evaluate):
            yield
    except KeyboardInterrupt:
        evaluator.waiting = None
        raise
    finally:  # a run that diverged keeps its last good checkpoint too
        try:
            evaluator.finish()
        finally:
            evaluator.dismiss()
