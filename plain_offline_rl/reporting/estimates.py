"""Statistics across datasets, after Agarwal et al., https://arxiv.org/abs/2108.13264."""

from collections.abc import Callable

import numpy as np

Scores = list[np.ndarray]  # for each dataset, the score of each seed


def iqm(scores: Scores) -> float:
    """The interquartile mean: of all runs but the best and the worst quarter, rounded down."""
    runs = np.sort(np.concatenate(scores))
    cut = len(runs) // 4
    return float(runs[cut : len(runs) - cut].mean())


def improvement(first: Scores, second: Scores) -> float:
    """The probability that a run of `first` beats one of `second` on a random dataset. A tie counts as half."""
    return float(np.mean([(np.sign(x[:, None] - y).mean() + 1) / 2 for x, y in zip(first, second, strict=True)]))


def interval(statistic: Callable[..., float], *methods: Scores, draws: int = 2000) -> tuple[float, float]:
    """The 95% percentile interval of a bootstrap that draws seeds again within each dataset and method."""
    rng = np.random.default_rng(0)
    values = [statistic(*([rng.choice(seeds, len(seeds)) for seeds in each] for each in methods)) for _ in range(draws)]
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
