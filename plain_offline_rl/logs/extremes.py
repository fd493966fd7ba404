"""Cells that lie far outside the rest of their column, as a sensor's -9999 does."""

import numpy as np

FEW = 0.05  # of a column's cells, at each end
FAR = 3  # times the range of the rest
MIN_ROWS = 10


def far_above(ordered: np.ndarray) -> float:
    """The least of the few values that an empty stretch parts from the rest, or else infinity."""
    few = max(1, int(FEW * len(ordered)))
    rest = ordered[-few - 1 : -1] - ordered[few]
    gaps = np.diff(ordered[-few - 1 :])
    far = (rest > 0) & (gaps > FAR * rest)  # a column that is nearly always one value has no range to judge by
    return ordered[-few:][far.argmax()] if far.any() else np.inf


def far_cells(column: np.ndarray, judged: np.ndarray | None = None) -> np.ndarray:
    """Whether each cell is one, of all or of the `judged` rows. A long tail without a gap, as of a start-up, is not."""
    judged = ~np.isnan(column) & (True if judged is None else judged)
    if judged.sum() < MIN_ROWS:
        return np.zeros(len(column), bool)
    ordered = np.sort(column[judged]).astype(np.float64)
    return judged & ((column >= far_above(ordered)) | (column <= -far_above(-ordered[::-1])))
