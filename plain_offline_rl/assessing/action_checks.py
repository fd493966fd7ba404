"""What a policy's actions show."""

from dataclasses import dataclass

import numpy as np

from plain_offline_rl.assessing.candidates import Candidate
from plain_offline_rl.assessing.log_sample import Log

STILL = 0.01  # the variation below which a policy is constant
FAR = 1.5  # times the distance of the closest policy

NOT_FINITE = "rejected: its actions are not finite"
CONSTANT = "rejected: constant"
FAR_AWAY = "far from the data"


@dataclass
class Check:
    """Both figures are in standard deviations of the logged actions."""

    variation: float  # the standard deviation of the action that varies most
    distance: float  # the root mean square difference from the logged actions
    fault: str = ""

    @property
    def rejected(self) -> bool:
        return self.fault in (NOT_FINITE, CONSTANT)


def clone_distance(log: Log) -> float:
    """The distance of a policy that imitates the logger. It is the logger's own noise."""
    varying = log.shares[~np.isnan(log.shares)]
    return float(np.sqrt(varying.mean())) if len(varying) else 0.0


def units(log: Log) -> np.ndarray:
    """The logged actions' standard deviations. To move an action that is fixed is to go far."""
    logged = log.actions.astype(float)
    return np.where(np.ptp(logged, axis=0) > 0, logged.std(0), 0.01 * abs(logged[0]).clip(min=1))


def distance(actions: np.ndarray, log: Log, rows: np.ndarray | slice = slice(None)) -> float:
    squares = np.square((actions - log.actions)[rows] / units(log)).mean(0)
    return float(np.sqrt(squares.sum() / max((np.ptp(log.actions, axis=0) > 0).sum(), 1)))


def measure(candidate: Candidate, log: Log) -> Check:
    if not np.isfinite(candidate.actions).all():
        return Check(np.nan, np.nan, NOT_FINITE)
    variation = (candidate.actions.std(0, dtype=float) / units(log)).max()
    return Check(variation, distance(candidate.actions, log), CONSTANT if variation < STILL else "")


def check_all(candidates: list[Candidate], log: Log) -> dict[str, Check]:
    checks = {candidate.name: measure(candidate, log) for candidate in candidates}
    remaining = [check for check in checks.values() if not check.rejected]
    closest = min([clone_distance(log), *(check.distance for check in remaining)])
    for check in remaining:
        if check.distance > FAR * closest:
            check.fault = FAR_AWAY
    return checks
