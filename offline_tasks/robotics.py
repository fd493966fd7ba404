"""Lets Gymnasium-Robotics' tasks, and those that are built on them, run on this MuJoCo."""

import enum
import sys
from importlib import import_module

import mujoco


def allow_robotics(source: str) -> None:
    """Call it before making `source`, an id or an entry point. It imports the module that `source` may name."""
    if ":" in source:
        import_module(source.partition(":")[0])
    if "gymnasium_robotics" in sys.modules:
        joint_types = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
        vars(mujoco)["mjtJoint"] = enum.IntEnum("mjtJoint", joint_types)  # it compares these with NumPy's integers
