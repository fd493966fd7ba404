"""Names for the kinds of value that pass between a script and the package."""

from collections.abc import Callable
from typing import Any

import numpy as np

Script = Any  # one of the algorithm scripts, or a fork: whatever has its names as attributes
Args = Any  # a script's flags
Agent = Any
Env = Any  # a Gymnasium environment
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint = dict[str, Any]
Policy = Callable[..., np.ndarray]
