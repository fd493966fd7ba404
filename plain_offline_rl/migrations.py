"""Fills in what a stored run lacks, where it is read, so that all other code sees one form."""

import json
import math
from dataclasses import asdict
from typing import Any

import torch

from plain_offline_rl.contract import Checkpoint, Part, Row
from plain_offline_rl.scripts import SCRIPTS, our_script

COLUMN_FACTS = ["observation_names", "action_names", "action_low", "action_high"]  # of a converted log


def complete_scaling(scaling: Row, actions: tuple[int, ...]) -> Row:
    """A script that is alone stores plain numbers for D4RL's actions, and the first release stored no limits."""
    scaling = {"action_limits": (-math.inf, math.inf)} | scaling
    for key in ("action_center", "action_radius"):
        if not torch.is_tensor(scaling[key]):
            scaling[key] = torch.full(actions, float(scaling[key]))
    if not torch.is_tensor(scaling["action_limits"]):
        shape = scaling["action_center"].shape
        scaling["action_limits"] = torch.stack([torch.full(shape, float(end)) for end in scaling["action_limits"]])
    return scaling


def complete_checkpoint(stored: Any) -> Checkpoint:
    """The first release did not list a run's starts and resumes, and nor does a script that is alone."""
    args = stored["args"]
    start: Part = {"step": 0, "precision": args.get("precision", "fp32"), "max_timesteps": args["max_timesteps"]}
    columns = {key: stored.pop(key) for key in COLUMN_FACTS if key in stored}
    checkpoint: Checkpoint = {"parts": [start | {"source": None}], "paper": stored["script"], "columns": columns}
    checkpoint |= stored
    if "scaling" in checkpoint:
        checkpoint["scaling"] = complete_scaling(checkpoint["scaling"], checkpoint["shapes"]["actions"][-1:])
    return checkpoint


def closest_script(settings: Row) -> str:
    """The one of ours whose flags are most like these."""
    return min(SCRIPTS, key=lambda name: len(asdict(our_script(name).Args()).keys() ^ settings.keys()))


def traits_of(paper: str, settings: Row) -> Row:
    """For a run that stored none: those of the script that it is, or is forked from."""
    if paper not in SCRIPTS:
        return {}
    script = our_script(paper)
    return script.traits(script.Args(**{key: settings[key] for key in asdict(script.Args()) if key in settings}))


def complete_config(config: Row) -> Row:
    """The first release recorded no provenance, and no release before the third recorded traits."""
    provenance = config.get("provenance") or {"paper": closest_script(config), "changes": {}, "parts": []}
    if "traits" not in provenance:
        provenance = provenance | {"traits": json.loads(json.dumps(traits_of(provenance["paper"], config)))}
    newer_flags = {"sparse": False} if provenance["paper"] == "iql_finetune" else {}  # on by default for some ids
    return newer_flags | config | {"provenance": provenance}


def config_from(checkpoint: Checkpoint) -> Row:
    """What `config.json` would hold, for a run of a script that was alone."""
    config: Row = {"dataset": None, **checkpoint["args"]}
    config |= {"script": checkpoint["script"], "dataset_sha256": checkpoint.get("dataset_sha256")}
    config["provenance"] = {"paper": checkpoint["paper"], "changes": {}, "parts": checkpoint["parts"]}
    if "traits" in checkpoint:
        config["provenance"]["traits"] = checkpoint["traits"]
    return complete_config(json.loads(json.dumps(config)))
