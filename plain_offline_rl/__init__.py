"""What the algorithm scripts leave out, and the code of every command. From Python, call `train` and `load_agent`."""

from importlib import import_module
from typing import Any

__all__ = ["load_agent", "train"]


def __getattr__(name: str) -> Any:
    """They are imported on first use, as they need PyTorch and the converter and `offline_tasks` do not."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("plain_offline_rl.notebook"), name)
