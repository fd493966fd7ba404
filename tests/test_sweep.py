"""benchmark/sweep.py."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import ANY

import pytest
import yaml

import iql
import offline_tasks
import td3_bc
from helpers import DEMO, ROOT, SMALL, answer, assert_same_run, read_checkpoint, refusal, train, wait_for
from plain_offline_rl.files import read_csv
from plain_offline_rl.reporting import report
from plain_offline_rl.reporting.published import PUBLISHED
from plain_offline_rl.scripts import import_script
from plain_offline_rl.sweeping import sweep

FORK = "my_iql (v2)&co.py"
ON_DEMO = ["--envs", "hopper-medium-v2", "--datasets", str(DEMO)]


def commands(capsys, *flags):
    sweep.main(["--out", "out", "--dry-run", *flags])
    assert not Path("out").exists()
    return [shlex.split(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("suite", "source", "datasets"),
    [
        ("td3_bc-v0", "Table 2 of the TD3+BC", 15),
        ("td3_bc-v2", "Table 9 of the TD3+BC", 15),
        ("iql-locomotion iql-antmaze iql-kitchen iql-adroit", "Table 1 of the IQL", 26),
    ],
)
def test_a_suite_lists_its_papers_datasets(capsys, suite, source, datasets):
    lines = [line for name in suite.split() for line in commands(capsys, "--suite", name, "--seeds", "0")]
    script, envs = suite.split("-")[0], {line[2].removeprefix("--env=") for line in lines}
    assert len(envs) == len(lines) == datasets
    assert {Path(line[1]).stem for line in lines} == {script}
    published = {key[1] for key, row in PUBLISHED.items() if key[0] == script and source in row["source"]}
    assert set() < published <= envs <= offline_tasks.TASKS.keys()


def test_a_grid_may_name_a_flag_that_only_one_script_has(capsys):
    sweep.main(["--out=out", "--dry-run", "--suite=demo", "--seeds=0", "--grid=beta=1,10"])
    output = capsys.readouterr()
    variants = [Path(shlex.split(line)[-2]).parts[-3].split("eval_freq")[0] for line in output.out.splitlines()]
    assert variants == ["td3_bc-", "iql-beta=1,", "iql-beta=10,"]
    assert "3 runs" in output.err


def test_the_suite_of_iqls_table_has_eight_columns_and_only_iql_beyond_locomotion(capsys):
    folders = [Path(line[-2]) for line in commands(capsys, "--suite", "iql-table", "--seeds", "0")]
    columns = Counter(folder.parts[-3].replace("-", " ") for folder in folders)
    assert columns == dict.fromkeys(["bc", "bc top_fraction=0.1", "dt", "awac", "onestep", "td3_bc", "cql"], 9) | {
        "iql": 18
    }
    assert all((folder.parts[-3].replace("-", " "), folder.parts[-2]) in PUBLISHED for folder in folders)


def test_a_papers_suite_has_five_seeds(capsys):
    lines = commands(capsys, "--suite", "iql-kitchen", "--envs", "kitchen-mixed-v0")
    assert [line[3] for line in lines] == [f"--seed={seed}" for seed in range(5)]


def test_other_settings_get_other_folders_but_speed_flags_do_not(capsys):
    def folder(*flags):
        return commands(capsys, "--suite", "demo", "--", *flags)[0][-2]

    assert folder() == folder("--compile", "--log-freq", "5") == folder("--tau", "0.005")
    assert len({folder(), folder("--tau", "0.1"), folder("--tau", "0.2"), folder("--precision", "bf16")}) == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--suite nope", "demo"),
        ("", "--suite or --envs"),
        ("--suite demo --seeds 1 1", "share"),
        ("--suite demo --datasets missing.npz", "missing.npz"),
        ("--suite demo --scripts missing.py", "missing.py"),
        ("--suite demo --workers 0", "--workers"),
        ("--suite demo -- --tau 2", "--tau"),
        ("--suite demo -- --seed 3", "--seeds"),
    ],
)
def test_bad_input_gets_one_line(flags, cause):
    assert cause in refusal(sweep, "--out", "out", *flags.split())


def test_an_interrupted_sweep_ends_as_one_left_alone():
    shutil.copy(ROOT / "iql.py", FORK)
    length = ["--max-timesteps=600", "--eval-freq=100"]
    flags = ["--scripts", FORK, *ON_DEMO, "--seeds", "0", "1", "--", *SMALL, *length]
    command = [sys.executable, ROOT / "benchmark/sweep.py", "--out", "my runs", "--workers", "1", *flags]
    as_a_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    with subprocess.Popen([*as_a_background_job, *command], start_new_session=True) as process:
        wait_for(lambda: list(Path().glob("my runs/*/*/seed-1/last.pt")))
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    first, second = sorted(Path().glob("my runs/*/*/seed-*"))
    assert read_checkpoint(second / "last.pt")["evals"][-1]["step"] < 600
    before = {path: path.stat().st_mtime_ns for path in first.rglob("*")}

    sweep.main(["--out", "my runs", *flags])
    for seed in (0, 1):
        train(import_script(Path(FORK)), *length, "--seed", seed, folder=f"whole/{seed}")
    for out in ("my runs", "whole"):
        report.report(Path(out))
    assert {path: path.stat().st_mtime_ns for path in first.rglob("*")} == before
    (row,) = read_csv(Path("whole/table.csv"))
    assert read_csv(Path("my runs/table.csv")) == [row | {"minutes": ANY}]
    assert_same_run(read_checkpoint(second / "last.pt"), read_checkpoint("whole/1/last.pt"))


def test_failures_are_listed_and_stop_nothing_and_a_dataset_is_downloaded_once(serve, monkeypatch, capsys):
    url, asked = serve(lambda handler: answer(DEMO.read_bytes(), 404 if "expert" in handler.path else 200)(handler))
    monkeypatch.setenv("D4RL_MIRROR", url)
    monkeypatch.setenv("WANDB_MODE", "offline")
    envs = ["hopper-expert-v2", "walker2d-medium-v2", "hopper-medium-v2"]  # no file, a misfit, and a good one
    runs = ["--scripts", "iql", "--envs", *envs, "--seeds", "0", "1"]
    with pytest.raises(SystemExit, match="4 of 6 runs failed"):
        sweep.main(["--out", "out", *runs, "--", *SMALL, "--max-timesteps=5"])
    assert asked.count("/hopper_medium-v2.hdf5") == asked.count("/walker2d_medium-v2.hdf5") == 1
    errors = capsys.readouterr().err
    assert (errors.count("could not download"), errors.count("the task needs")) == (2, 2)
    (record,) = Path("out").glob("iql-*/hopper-medium-v2/seed-0/wandb/offline-run-*/*.wandb")
    assert "/".join(record.parts[:3]).encode() in record.read_bytes(), "the W&B group"


def test_the_wandb_sweep_file_gives_flags_that_the_script_takes():
    search = yaml.safe_load((ROOT / "benchmark/wandb_sweep.yaml").read_text())
    last = {key: values.get("values", [values.get("value")])[-1] for key, values in search["parameters"].items()}
    assert last.items() <= vars(td3_bc.parse_args([f"--{key}={value}" for key, value in last.items()])).items()


def test_a_run_refuses_a_script_that_was_edited_while_it_waited():
    script = Path(shutil.copy(ROOT / "td3_bc.py", "mine.py"))
    runs = sweep.Args(Path("out"), None, ["mine.py"], ["hopper-medium-v2"], [DEMO], [0])
    (run,) = sweep.plan(runs, [*SMALL, "--max-timesteps=2"])
    script.write_text(script.read_text(encoding="utf-8").replace("F.mse_loss", "F.l1_loss"), encoding="utf-8")
    run.folder.mkdir(parents=True)
    assert run.start({}).wait() == 1
    assert "was edited while this run waited" in run.log.read_text()
    assert not (run.folder / "last.pt").exists()


def test_a_sweep_of_a_gymnasium_id_goes_on_with_the_defaults_that_its_runs_began_with():
    runs = sweep.Args(Path("out"), None, ["iql"], ["Hopper-v5"], [DEMO], [0, 1])
    flags = [*SMALL, "--max-timesteps=2"]
    old = Path("out/iql-by-another-name/Hopper-v5-hopper_hdf5/seed-0").resolve()
    iql.main([*flags, "--env=Hopper-v5", f"--dataset={DEMO}", "--normalize=False", f"--run-dir={old}"])
    first, second = sweep.plan(runs, flags)
    assert (first.folder, second.folder) == (old, old.with_name("seed-1"))
    assert sweep.finished(first)
    assert "--normalize=False" in second.command
