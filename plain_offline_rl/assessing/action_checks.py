"""What a policy's actions show without any estimate of its value."""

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


def measure(candidate: Candidate, log: Log) -> Check:
    if not all(
        np.isfinite(part).all() for part in (candidate.actions, candidate.next_actions, candidate.first_actions)
    ):
        return Check(np.nan, np.nan, NOT_FINITE)
    logged = log.steps["actions"].astype(float)
    varies = np.ptp(logged, axis=0) > 0
    units = np.where(varies, logged.std(0), 0.01 * abs(logged[0]).clip(min=1))  # moving a fixed action is going far
    variation = (candidate.actions.std(0, dtype=float) / units).max()
    squares = np.square((candidate.actions - logged) / units).mean(0)
    distance = np.sqrt(squares.sum() / max(varies.sum(), 1))
    return Check(variation, distance, CONSTANT if variation < STILL else "")


def check_all(candidates: list[Candidate], log: Log) -> dict[str, Check]:
    checks = {candidate.name: measure(candidate, log) for candidate in candidates}
    remaining = [check for check in checks.values() if not check.rejected]
    closest = min([clone_distance(log), *(check.distance for check in remaining)])
    for check in remaining:
        if check.distance > FAR * closest:
            check.fault = FAR_AWAY
    return checks
