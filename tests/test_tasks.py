"""offline_tasks gives D4RL's tasks."""

import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import controllers
import iql
import offline_tasks
import td3_bc
from helpers import DATA, ROOT, TINY, evaluate, python, random_columns, read_evals, refusal, train, write
from replays import replay_steps

SCRIPTS = ["td3_bc"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(settotalmass|Box observation space|is out of date)")
RECORDED = sorted(path.stem for path in (DATA / "steps").glob("*.npz"))
BULLET = [f"bullet-{robot}-medium-v0" for robot in ("hopper", "halfcheetah", "walker2d", "ant")]
LIMITS = {  # on the median, the 99th percentile and the maximum: three times docs/tasks.md's figures, and 1e-5 at least
    **dict.fromkeys(["hopper", "halfcheetah", "walker2d", "ant"], (1e-5, 1e-5, 1e-5)),
    **dict.fromkeys(["door", "hammer", "relocate"], (1e-5, 0.18, 0.6)),
    "maze2d": (1e-5, 1e-5, 2.4e-5),
    "pen": (1e-5, 1e-5, 6e-5),
    "antmaze": (1e-5, 1e-5, 0.063),
    "kitchen": (3e-4, 0.27, 0.6),
}


@pytest.mark.parametrize("rows", ["thinned", "all"])
@pytest.mark.parametrize("task", RECORDED)
def test_recorded_steps_replay(task, rows, request):
    folder = DATA if rows == "thinned" else request.getfixturevalue("samples") / "simulator"
    steps, family = dict(np.load(folder / f"steps/{task}.npz")), task.split("-")[0]
    env = td3_bc.make_env(f"d4rl/{task}")
    errors, reward_errors, same_end = replay_steps(env, family, steps)
    assert (np.percentile(errors, [50, 99, 100]) <= LIMITS[family]).all()
    assert same_end.all()
    assert (reward_errors <= 1e-5 * (1 + np.abs(steps["reward"])) + 2 * errors).all()
    assert env.spec.max_episode_steps == steps["horizon"]


@pytest.mark.parametrize("task", RECORDED)
def test_resets_have_the_recorded_means_and_spreads(task):
    recorded, env = np.load(DATA / f"steps/{task}.npz"), offline_tasks.make(task)
    resets = np.array([env.reset(seed=seed)[0] for seed in range(400)])
    standard_error = recorded["reset_std"] * np.sqrt(1 / 200 + 1 / 400)
    assert (np.abs(resets.mean(0) - recorded["reset_mean"]) <= 4.5 * standard_error + 1e-6).all()
    np.testing.assert_allclose(resets.std(0), recorded["reset_std"], rtol=0.35, atol=1e-6)


def test_every_id_builds_and_steps_with_the_d4rl_packages_url_and_scores(d4rl):
    assert len(offline_tasks.TASKS) == 133
    for task in offline_tasks.TASKS:
        with td3_bc.make_env(task) as env:
            assert (
                env.metadata.get("dataset_url", offline_tasks.TASKS[task]["url"]).split("://")[1]
                == d4rl.infos.DATASET_URLS[task].split("://")[1]
            )
            assert env.metadata["reference_scores"] == (d4rl.infos.REF_MIN_SCORE[task], d4rl.infos.REF_MAX_SCORE[task])
            env.reset(seed=2**63)
            env.action_space.seed(0)
            obs, reward, *_ = env.step(env.action_space.sample())
            assert obs in env.observation_space
            assert np.isfinite(reward)


@pytest.mark.parametrize("task", [*RECORDED, "antmaze-umaze-v0", "maze2d-umaze-dense-v1", *BULLET])
def test_an_environment_is_well_behaved(task):
    env = gym.make(f"d4rl/{task}")
    check_env(env.unwrapped, skip_render_check=True)

    def rollout(env):
        env.reset(seed=1)
        return [env.step(np.full(env.action_space.shape, 0.3, np.float32)) for _ in range(5)]

    steps = rollout(env)
    np.testing.assert_equal(rollout(env), steps)
    np.testing.assert_equal(rollout(gym.make(env.spec)), steps)
    assert ("success" in steps[0][4]) == (offline_tasks.FAMILIES[task.split("-")[0]] not in ("locomotion", "bullet"))


@pytest.mark.usefixtures("osmesa")
def test_every_family_renders():
    tasks = ["ant-medium-v2", "antmaze-large-play-v2", "maze2d-umaze-v1", "pen-human-v1", "kitchen-mixed-v0", BULLET[0]]
    program = f"""
import offline_tasks
for task in {tasks}:
    with offline_tasks.make(task, "rgb_array") as env:
        env.reset(seed=0)
        assert env.render().std((0, 1)).min() > 10, task
"""
    python("-c", program, env=os.environ | {"MUJOCO_GL": "osmesa", "PYTHONPATH": str(ROOT)})


@pytest.mark.parametrize(("version", "goals"), [("v0", 1), ("v2", 4)])
def test_antmaze_draws_a_goal_per_seed_in_v0_and_per_episode_in_v2(version, goals):
    env = offline_tasks.make(f"antmaze-large-play-{version}")

    def goal(seed):
        env.reset(seed=seed)
        return tuple(env.unwrapped.goal)

    assert len({goal(seed) for seed in (0, None, None, None)}) == goals
    offsets = np.array([goal(seed) for seed in range(300)]) - (32, 24)
    assert 0 < offsets.min() < offsets.max() < 1.5
    assert offsets.mean(0) == pytest.approx([0.75, 0.75], abs=0.08)


def test_the_dense_maze_pays_by_distance():
    env = offline_tasks.make("maze2d-medium-dense-v1")
    env.reset(seed=0)
    env.unwrapped.set_state(np.array([6.0, 5.0]), np.zeros(2))
    assert env.step(np.zeros(2))[1] == pytest.approx(np.exp(-1))


def test_the_waypoint_controllers_do_as_well_as_in_d4rl():
    ants = [td3_bc.make_env("antmaze-umaze-v2") for _ in range(30)]
    assert evaluate(controllers.ant("umaze"), ants, 0)["success_rate"] >= 0.6  # 0.8 less 2.7 standard errors
    balls = [td3_bc.make_env("maze2d-umaze-v1") for _ in range(50)]
    assert evaluate(controllers.ball("umaze"), balls, 0)["return_mean"] == pytest.approx(240, abs=30)


@pytest.mark.usefixtures("d4rl")
@pytest.mark.parametrize("task", BULLET)
def test_a_bullet_task_equals_the_real_d4rl_packages(task):
    ours, theirs = td3_bc.make_env(task), td3_bc.make_env(f"legacy/{task}")
    assert theirs.metadata["reference_scores"] == ours.metadata["reference_scores"]
    assert theirs.metadata["dataset_url"] == ours.metadata["dataset_url"]
    theirs.reset()
    ours.unwrapped.robot.np_random, theirs.unwrapped.old.unwrapped.robot.np_random = map(np.random.default_rng, (0, 0))
    np.testing.assert_allclose(ours.reset()[0], theirs.reset()[0], atol=1e-6)
    for action in np.random.default_rng(0).uniform(-1, 1, (15, *ours.action_space.shape)).astype(np.float32):
        np.testing.assert_allclose(np.hstack(ours.step(action)[:4]), np.hstack(theirs.step(action)[:4]), atol=1e-5)


@pytest.mark.parametrize("task", BULLET)
def test_a_bullet_state_can_be_set(task):
    env, other = offline_tasks.make(task), offline_tasks.make(task)
    env.reset(seed=0)
    other.reset(seed=1)
    action = np.full(env.action_space.shape, 0.2, np.float32)
    env.step(action)
    state = env.unwrapped.get_state()
    other.unwrapped.set_state(*state)
    obs, reward, *_ = other.step(action)
    np.testing.assert_allclose(obs, env.step(action)[0], atol=1e-3)
    env.unwrapped.set_state(*state)  # PyBullet's own step leaves the links' positions a substep behind the joints
    assert reward == pytest.approx(env.step(action)[1], abs=1e-3)


@pytest.mark.usefixtures("d4rl")
def test_a_legacy_id_trains_or_says_why_not(script):
    data = write("data.npz", random_columns(obs_dim=15))
    first = train(script, "--env", "legacy/bullet-hopper-medium-v0", "--dataset", data)
    assert first["evals"][-1]["normalized_score"] is not None
    assert "the d4rl package cannot build it" in refusal(script, *TINY, "--env", "legacy/hopper-medium-v2")


def test_an_id_alone_gives_the_papers_settings():
    for prefix in ("", "d4rl/", "legacy/"):
        args = iql.parse_args(["--env", f"{prefix}antmaze-medium-play-v2"])
        assert (args.expectile, args.beta, args.reward_shift, args.eval_episodes) == (0.9, 10, -1, 100)
    for task, settings in [("pen-human-v0", (0.5, 0.1)), ("D4RL/pen/human-v2", (3, 0)), (BULLET[0], (3, 0))]:
        args = iql.parse_args(["--env", task])
        assert (args.beta, args.dropout, args.normalize_reward) == (*settings, False)


def test_an_unknown_id_gets_the_closest(script):
    assert "antmaze-umaze-v2" in refusal(script, "--env", "antmaze-umase-v2")
    assert "Pendulum-v1" in refusal(script, "--env", "Pendulum-v7")


@pytest.mark.parametrize(
    ("task", "package", "advice"),
    [
        ("pen-human-v1", "gymnasium_robotics", "pip install -e '.[robotics]'"),
        ("kitchen-mixed-v0", "gymnasium_robotics", "pip install -e '.[robotics]'"),
        (BULLET[0], "pybullet_envs_gymnasium", "pip install -e '.[bullet]'"),
        ("D4RL/door/human-v2", "minari", "pip install -e '.[minari]'"),
    ],
)
def test_a_missing_package_is_named_with_its_install_command(monkeypatch, task, package, advice):
    for name in [name for name in sys.modules if name.startswith((f"{package}.", "offline_tasks."))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    assert advice in refusal(td3_bc, "--env", task)


def test_the_extras_are_imported_for_their_ids_alone():
    program = "import sys, offline_tasks; offline_tasks.make('antmaze-umaze-v2'); print(*sys.modules)"
    imported = set(python("-c", program, env=os.environ | {"PYTHONPATH": str(ROOT)}).split())
    assert "offline_tasks.antmaze" in imported
    assert not imported & {"gymnasium_robotics", "pybullet", "minari", "gym", "torch"}
    assert not list(Path().iterdir())


def test_the_real_antmaze_rows_train(script, samples):
    train(script, "--env", "antmaze-umaze-v0", "--dataset", samples / "datasets/d4rl_samples/antmaze-umaze-v0.npz")
    assert [(row["success_rate"], row["episode_length"]) for row in read_evals("run")] == [("0.0", "700.0")] * 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("hopper-mixed-v0", "hopper-medium-replay-v0"),
        ("pen-demos-v0", "pen-human-v0"),
        ("maze2d-umaze-v0", "maze2d-umaze-v1"),
        ("antmaze-large-play-v1", "antmaze-large-play-v2"),
    ],
)
def test_an_old_id_is_refused_with_its_successor(old, new):
    assert refusal(td3_bc, "--env", old).endswith(f"replaced this id by {new}")
