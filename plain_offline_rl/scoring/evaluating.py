"""--evaluate: the score of a checkpoint, by its script's own evaluation."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from plain_offline_rl.checkpoints import build_agent
from plain_offline_rl.contract import Args, Checkpoint, Env, MakePolicy, Policy, Row
from plain_offline_rl.errors import require
from plain_offline_rl.migrations import traits_of
from plain_offline_rl.probes import act, random_inputs
from plain_offline_rl.results import describe
from plain_offline_rl.scoring.video import check_can_render, log_video, record_video
from plain_offline_rl.tasks.envs import check_sizes
from plain_offline_rl.tasks.kinds import check_agent_fits

# These choose the episodes, or only concern files and logs
OF_THE_EVALUATION = {"env", "dataset", "seed", "eval_episodes", "max_episode_steps", "evaluate", "capture_video"}
OF_THE_EVALUATION |= {"device", "run_dir", "resume", "wandb_project", "wandb_entity"}
USUAL = {"return_mean", "return_std", "normalized_score", "normalized_score_std", "episode_length"}


def check_flags(stored: Checkpoint, args: Args, agent_class: type, make_policy: MakePolicy) -> None:
    """A flag that differs from the checkpoint's takes effect, is refused, or is named as one that the actor ignores."""
    settings = asdict(type(args)(**stored["args"]))
    traits = stored.get("traits") or traits_of(stored["paper"], settings)
    changed = {key: value for key, value in asdict(args).items() if value != settings[key]}
    for key in changed.keys() & {"normalize", *traits.get("fixed_flags", [])}:
        require(False, f"--{key} cannot change, as the checkpoint's weights were trained with {settings[key]}")
    build_agent(stored | {"args": asdict(args)}, type(args), agent_class)  # which refuses other sizes
    if not stored.get("probe"):
        return
    inputs = random_inputs(agent_class, stored["scaling"])
    for key in sorted(changed.keys() - OF_THE_EVALUATION):
        policies = [
            make_policy(stored | {"args": asdict(args) | {key: value}}) for value in (changed[key], settings[key])
        ]
        if act(policies[0], agent_class, inputs).equal(act(policies[1], agent_class, inputs)):
            print(
                f"Note     --{key} {changed[key]} leaves the actor as it is, so only the task or `evaluate` can use it"
            )


def check_task(env: Env, args: Args, checkpoint: Checkpoint, set_up: Callable[[Env, Args, Checkpoint], Any]) -> None:
    if "scaling" in checkpoint:
        check_sizes(checkpoint, env)
    else:
        new: Checkpoint = {}
        set_up(env, args, new)
        same = new["shapes"] == checkpoint["shapes"]
        require(same, f"the task has {new['shapes']}, but the checkpoint {checkpoint['shapes']}")


def score(
    checkpoint: Checkpoint,
    args: Args,
    agent_class: type,
    make_envs: Callable[..., list[Env]],
    set_up: Callable[[Env, Args, Checkpoint], Any],
    make_policy: MakePolicy,
    evaluate: Callable[[Policy, list[Env], Args], Row],
) -> None:
    """--evaluate and --capture-video. It checks the flags and the task, and prints what `evaluate` gives."""
    require(args.env != "none", "--evaluate needs a simulator: give --env")
    check_flags(checkpoint, args, agent_class, make_policy)
    envs = make_envs(args)
    check_agent_fits(envs[0], args.env, agent_class)
    check_task(envs[0], args, checkpoint, set_up)
    films = vars(args).get("capture_video")
    if films:
        check_can_render(envs[0], args.env)
    policy = make_policy(checkpoint | {"args": asdict(args)})
    result = evaluate(policy, envs, args)
    print(f"{args.env}, {args.eval_episodes} episodes: {describe(result)}")
    if extra := {key: value for key, value in result.items() if key not in USUAL and value is not None}:
        print(*(f"{key} {value}" for key, value in extra.items()), sep=", ")
    if films:
        one = replace(args, eval_episodes=1)
        path = Path(args.evaluate).with_suffix(".mp4")
        record_video(lambda: make_envs(one, "rgb_array")[0], lambda camera: evaluate(policy, [camera], one), path)
        log_video(args, checkpoint, result, path)
