"""From the checks and the estimates to advice."""

import math

import numpy as np

from plain_offline_rl.assessing.action_checks import Check
from plain_offline_rl.assessing.fqe import Estimate
from plain_offline_rl.assessing.log_sample import Log
from plain_offline_rl.logs import exploration

SHORTLIST = 3
ABOVE = "above the logger"
CANNOT_TELL = "This log cannot tell"


def why_no_fit(log: Log, checks: dict[str, Check]) -> str:
    """The conclusion, if the plain checks settle it."""
    advice = "Keep the logger or a clone of it (algorithms/bc.py), or record a log in which the actions vary more."
    if np.isnan(log.shares).all():
        return f"{CANNOT_TELL} what other actions would do, as its actions never change.\n{advice}"
    if np.nanmin(log.shares) < exploration.ENOUGH:
        name = log.action_names[np.nanargmin(log.shares)]
        return f"{CANNOT_TELL} what other actions would do, as the observations all but fix {name}.\n{advice}"
    if all(check.rejected for check in checks.values()):
        return "Every candidate is rejected. Keep the logger."
    return ""


def verdict(check: Check, estimate: Estimate, logger: Estimate) -> str:
    if not math.isfinite(estimate.value):
        return "the fit diverged"
    if check.fault:
        return check.fault
    if estimate.low > logger.high:
        return ABOVE
    return "below the logger" if estimate.high < logger.low else "level with the logger"


def ranked(checks: dict[str, Check], estimates: dict[str, Estimate]) -> list[str]:
    """The highest estimate first. Those far from the data come last, as their estimates are guesses."""

    def place(name: str) -> tuple[bool, float]:
        value = estimates[name].value
        return (bool(checks[name].fault), -value) if math.isfinite(value) else (True, math.inf)

    return sorted(estimates, key=place)


def shortlist(checks: dict[str, Check], estimates: dict[str, Estimate], logger: Estimate) -> list[str]:
    names = [name for name in ranked(checks, estimates) if verdict(checks[name], estimates[name], logger) == ABOVE]
    return names[:SHORTLIST]


def conclusion(checks: dict[str, Check], estimates: dict[str, Estimate], logger: Estimate) -> str:
    names = shortlist(checks, estimates, logger)
    if not names:
        cause = "none that stays near its actions is estimated above the logger"
        return f"{CANNOT_TELL} that any candidate is an improvement: {cause}. Keep the logger."
    lines = ["Shortlist, to test for real:"]
    lines += [f"  {place}. {name}" for place, name in enumerate(names, 1)]
    if len(names) > 1 and estimates[names[0]].low <= estimates[names[1]].high:
        lines.append("The ranges of the first two overlap, so their order means little.")
    lines.append("An estimate is often too high. It is no score, and does not show that a policy is safe.")
    return "\n".join(lines)
