"""Fills in what a stored run lacks, where it is read, so that all other code sees one form."""

import json

from plain_offline_rl.aliases import Checkpoint, Row

FIRST_FLAGS = {  # those that only one of the first release's two scripts had
    "td3_bc": {"alpha", "policy_noise", "noise_clip", "policy_freq"},
    "iql": {"expectile", "beta", "dropout", "value_lr", "normalize_reward", "reward_shift"},
}


def complete_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """The first release did not list a run's starts and resumes, and nor does a script that is alone."""
    args = checkpoint["args"]
    start = {"step": 0, "precision": args.get("precision", "fp32"), "max_timesteps": args["max_timesteps"]}
    return {"parts": [start | {"source": None}]} | checkpoint


def complete_config(config: Row) -> Row:
    """The first release recorded no provenance. A fork's parent is then the script whose flags it has most of."""
    parent = max(FIRST_FLAGS, key=lambda name: len(FIRST_FLAGS[name] & config.keys()))
    return {"provenance": {"paper": parent, "changes": {}, "parts": []}} | config


def config_from(checkpoint: Checkpoint) -> Row:
    """What `config.json` would hold, for a run of a script that was alone."""
    config = {"dataset": None, **checkpoint["args"]}
    config |= {"script": checkpoint["script"], "dataset_sha256": checkpoint.get("dataset_sha256")}
    paper = checkpoint.get("paper", checkpoint["script"])
    config["provenance"] = {"paper": paper, "changes": {}, "parts": checkpoint["parts"]}
    return json.loads(json.dumps(config))
