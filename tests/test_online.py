"""What all scripts that learn by acting share."""

import re
import shutil
import sys
from pathlib import Path

import imageio
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import learning
import td3
from acting import run, run_tiny, stopping_before_saving, stored_rows, tiny
from helpers import (
    DATA,
    ONLINE,
    assert_same_run,
    evaluate,
    python,
    python_alone,
    read_checkpoint,
    read_evals,
    refusal,
    same_weights,
)
from measuring.online_runs import CHECKS, Check
from plain_offline_rl.reporting import report
from plain_offline_rl.results import describe
from plain_offline_rl.scripts import our_script
from plain_offline_rl.sweeping import sweep

SCRIPTS = ONLINE


def test_a_resumed_run_ends_bit_for_bit_as_a_whole_one(script, capsys):
    whole = run_tiny(script, folder="whole")
    for step in (37, 74, 120):
        with stopping_before_saving(script, step):
            run_tiny(script, "--resume")
    assert_same_run(run_tiny(script, "--resume"), whole)
    assert_same_run(read_checkpoint("run/best.pt"), read_checkpoint("whole/best.pt"))
    assert "does not repeat" not in capsys.readouterr().out


@pytest.mark.only("td3")
def test_the_seed_changes_the_run(script):
    assert not same_weights(run_tiny(script), run_tiny(script, "--seed 1", "other"))


def test_a_stored_run_of_format_1_scores_as_it_did_and_goes_on(script):
    shutil.copytree(DATA / f"online/format1/{script.PAPER}", "run")
    stored = read_checkpoint("run/last.pt")
    args = script.Args(**stored["args"])
    result = script.evaluate(script.load_policy("run/last.pt"), script.make_envs(args), args)
    assert result["return_mean"] == pytest.approx(stored["evals"][-1]["return_mean"], rel=1e-3)
    evals = run_tiny(script, "--hidden-sizes 4 --max-timesteps 50 --resume")["evals"]
    assert (evals[:-1], evals[-1]["step"]) == (stored["evals"], 50)


def test_neither_evaluating_nor_extending_changes_training(script):
    run_tiny(script, "--eval-freq 50 --max-timesteps 63")
    assert same_weights(run_tiny(script, "--eval-freq 50 --resume"), run_tiny(script, folder="whole"))


def test_a_lone_copy_ends_bit_for_bit_as_with_the_package(script):
    flags = "--slip 0" if script.PAPER == "sarsa" else ""
    shutil.copy(script.__file__, "mine.py")
    assert "Without plain-offline-rl" in python_alone("mine.py", *tiny(script), *flags.split(), "--run-dir=alone")
    assert_same_run(read_checkpoint("alone/last.pt"), run_tiny(script, flags))


NEEDS_THE_PACKAGE = {
    "iql_finetune": ["--env antmaze-umaze-v2", "--init-from last.pt", "--compile"],
    "qc": ["--env cube-double-play-singletask-v0", "--init-from last.pt", "--compile"],
    "rlpd": ["--env antmaze-umaze-v2", "--compile"],
    "td3": ["--env hopper-medium-v2", "--env toys:Aim-v0", "--compile", "--precision bf16"],
    "her": ["--env toys:Reach-v0", "--env PointMaze_UMaze-v3", "--compile"],
    "maddpg": ["--env toys:parallel_env"],
    "sarsa": ["--slip 0.2", "--slip 0 --env Blackjack-v1", "--slip 0 --env offline_tasks.tables:RiverSwim-v0"],
}


def test_a_lone_copy_refuses_what_needs_the_package(alone, monkeypatch):
    monkeypatch.setitem(sys.modules, "offline_tasks.tables", None)
    for flags in [*NEEDS_THE_PACKAGE[alone.PAPER], "--evaluate last.pt"]:
        complaint = refusal(alone, *tiny(alone), *flags.split())
        assert "needs plain-offline-rl" in complaint
        assert flags.split()[0] in complaint


def test_the_columns_of_training_reach_wandb(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    run_tiny(td3, "--max-timesteps 21")
    (log,) = Path("run/wandb").glob("offline-*/*.wandb")
    assert b"eval/training_episodes" in log.read_bytes()
    assert b"charts/noise_std" in log.read_bytes()


@pytest.mark.only("her", "maddpg", "sarsa", "qc")
def test_a_checkpoint_repeats_its_score_and_is_filmed(script, osmesa):
    """These have tasks or policies of their own kinds. A process can choose its renderer only once."""
    last = run_tiny(script, "--max-timesteps 40")["evals"][-1]
    assert describe(last) in python(script.__file__, "--evaluate", "run/last.pt", "--capture-video")
    frames = imageio.mimread("run/last.mp4", memtest=False)
    assert (frames[0] != frames[-1]).any()


KINDS = {
    "td3.py": ["Pendulum-v1", "hopper-medium-v2", "antmaze-medium-play-v0"],
    "sarsa.py": ["CartPole-v1", "FrozenLake-v1"],
    "her.py": ["gymnasium_robotics:FetchReach-v4", "FetchReach-v4", "toys:Reach-v0"],
    "maddpg.py": ["simple_spread_v4", "toys:parallel_env"],
    "gciql.py": ["cube-single-play-v0"],
}


def test_a_task_of_the_wrong_kind_gets_the_right_scripts_name(script):
    own = "td3.py" if script.PAPER in ("iql_finetune", "qc", "rlpd") else f"{script.PAPER}.py"
    for name in KINDS.keys() - {own}:
        for env in KINDS[name]:
            assert re.search(f"is a task with .* {name}", refusal(script, "--env", env))
    for unknown in ("Pendulun-v1", "nowhere:Task-v0", "nowhere:parallel_env", "none"):
        assert unknown in refusal(script, "--env", unknown)


@pytest.mark.only("td3", "sarsa")
def test_a_checkpoint_is_refused_on_a_task_of_other_sizes(script):
    run_tiny(script, "--max-timesteps 21")
    other = "Pendulum-v1" if script is td3 else "FrozenLake-v1"
    assert "but the checkpoint" in refusal(script, "--evaluate", "run/last.pt", "--env", other)


def test_the_sweep_and_the_report_take_scripts_without_a_dataset(monkeypatch, capsys):
    flags = "--max-timesteps 30 --warmup-steps 10 --eval-episodes 1"
    monkeypatch.setitem(CHECKS, "td3", [Check("Tiny", "hopper-medium-v2", flags, "0")])
    for finished in (0, 1):
        learning.main(["td3", "--out", "runs"])
        output = capsys.readouterr().out
        assert f"of which {finished} are finished" in output
    (folder,) = Path("runs").glob("*/*/seed-0")
    assert f"| Tiny | {float(read_evals(folder)[-1]['return_mean']):.1f} |" in output
    for name in ("iql_finetune", "her", "maddpg", "sarsa"):
        run_tiny(our_script(name), "--max-timesteps 21", f"runs/{name}")
    report.report(Path("runs"))
    rows = Path("runs/table.csv").read_text().splitlines()[1:]
    assert len(rows) == 5
    assert [row.split(",")[1] for row in rows if "official" in row or "unverified" in row] == ["iql_finetune"]


def test_every_check_of_the_benchmark_has_valid_flags(script):
    for check in CHECKS[script.PAPER]:
        assert sweep.plan(sweep.Args(Path("out"), None, [Path(script.__file__)], [check.env]), check.flags.split())


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 9), st.integers(0, 9), st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=6))
def test_the_buffer_holds_the_latest_rows_through_any_saves_and_kills(capacity, start, stretches):
    shutil.rmtree("buffer", ignore_errors=True)
    start = min(start, capacity)
    checkpoint, count = {"args": {"buffer_size": capacity, "device": "cpu"}}, start
    buffer = td3.Buffer({"actions": torch.arange(start)}, Path(), checkpoint)
    for rows, killed in stretches:
        for row in range(count, count + rows):
            buffer.add({"actions": row})
        saved = buffer.save()
        if not killed:
            checkpoint |= saved
            count += rows
        resumed = td3.Buffer({"actions": torch.arange(start)}, Path(), checkpoint)
        buffer = resumed if killed else buffer
        for each in (buffer, resumed):
            assert sorted(each.data["actions"][: each.data["size"]].tolist()) == [*range(count)][-capacity:]
            assert not count or each.data["actions"][each.data["oldest"]] == max(count - capacity, 0)
    if count:
        assert {*td3.sample(buffer.data, 500)["actions"].tolist()} == {*range(count)[-capacity:]}


def test_a_checkpoint_writes_only_new_rows_and_old_files_go():
    flags = "--env toys:Aim-v0 --hidden-sizes 4 --warmup-steps 2999 --max-timesteps 3000 --eval-episodes 1"
    run(td3, f"{flags} --eval-freq 500 --buffer-size 1000")
    assert {path.name for path in Path("run/buffer").iterdir()} == {
        f"rows-{n}-{n + 500}.npz" for n in (1500, 2000, 2500)
    }
    assert Path("run/last.pt").stat().st_size < 40_000


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-200])])
def test_a_damaged_buffer_gets_one_line(damage):
    run_tiny(td3)
    damage(Path("run/buffer/rows-111-120.npz"))
    with pytest.raises(SystemExit, match="error: cannot read the buffer's run/buffer/rows-111-120.npz"):
        run_tiny(td3, "--resume --max-timesteps 130")


def test_a_task_that_ignores_its_seed_resumes_with_a_new_episode(capsys):
    run_tiny(td3, "--env toys:AimUnseeded-v0")  # which stops one step into an episode
    assert run_tiny(td3, "--env toys:AimUnseeded-v0 --resume --max-timesteps 130")["evals"][-1]["step"] == 130
    assert "does not repeat for a seed" in capsys.readouterr().out
    assert stored_rows()["observations"][-10:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 1, 2]


def test_training_and_evaluation_start_from_different_states():
    evaluated = []

    def policy(obs):
        evaluated.extend(row.tobytes() for row in obs)
        return obs[:, :1]

    evaluate(policy, td3.make_envs(td3.Args(env="Pendulum-v1", eval_episodes=5, max_episode_steps=1)))
    player = td3.Player(td3.make_env("Pendulum-v1"), {"args": {"seed": 0}})
    starts = {player.step([0])["observations"].tobytes() for _ in range(1000)}
    assert (len(starts), len(evaluated)) == (1000, 5)
    assert starts.isdisjoint(evaluated)
    assert player.result() == {"training_episodes": 5, "training_return": pytest.approx(sum(player.returns) / 5)}


@pytest.mark.only("td3", "her", "qc", "rlpd")
def test_a_compiled_run_is_the_eager_run(script, trace_only):
    """The update of td3.py gets a buffer that grows, and that of her.py a new batch each time."""
    flags = "--max-timesteps 45"
    compiled, eager = run_tiny(script, f"{flags} --compile"), run_tiny(script, flags, "eager")
    torch.testing.assert_close(compiled["agent"], eager["agent"], rtol=0, atol=1e-5)
    assert not torch._dynamo.utils.counters["graph_break"]
    assert 0 < torch._dynamo.utils.counters["stats"]["unique_graphs"] <= 3
