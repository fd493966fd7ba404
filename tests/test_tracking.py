"""Every run is a W&B run."""

import dataclasses
import json
import shlex
from pathlib import Path

import pytest
import wandb

import td3_bc
from helpers import TINY, answer, python, read_checkpoint, read_evals, refusal, stopping_at, train
from recipes import fork

SCRIPTS = ["td3_bc"]


@pytest.fixture(autouse=True)
def no_mode(isolated, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")


def leet(*args):
    return json.loads(python("-m", "wandb", "leet", *args))


def assert_holds_the_evaluations(folder, run_dir):
    logged = leet("history", "--keys", "eval/*", "--limit", 1000, folder)
    assert set(logged["axes"].values()) == {"step"}
    rows = [{key.removeprefix("eval/"): row[key] for key in row if key[0] != "_"} for row in logged["rows"]]
    assert rows == [{key: float(value) for key, value in row.items() if value} for row in read_evals(run_dir)]


def test_an_offline_run_holds_the_config_the_source_and_the_evaluations(script, capsys):
    train(script, "--log-freq", 4, "--seed", 7, "--wandb-project", "mine", folder="my run")
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "wandb sync" in line)
    folder = Path(shlex.split(line)[-1])
    assert (folder / f"files/{script.__name__}.py").read_bytes() == Path(script.__file__).read_bytes()
    assert_holds_the_evaluations(folder, "my run")
    summary = leet("summary", folder)
    assert summary["config"] == json.loads(Path("my run/config.json").read_text())
    assert summary["project"] == "mine"
    assert {"charts/SPS", "losses/actor_loss", "losses/critic_loss", "losses/q_mean"} <= summary["history_keys"].keys()
    assert [row["step"] for row in leet("history", "--keys", "losses/*", folder)["rows"]] == [4, 8, 10, 12, 16, 20]


def test_each_seed_is_its_own_run(script, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")  # without an account, this must not prompt either
    assert train(script)["wandb_id"] != train(script, "--seed", 1, folder="other")["wandb_id"]
    assert len(list(Path().glob("*/wandb/offline-run-*"))) == 2


def test_a_resumed_run_is_the_same_run_and_misses_no_evaluation(script):
    with stopping_at(script, 15):
        train(script)
    (first,) = Path("run/wandb").glob("offline-run-*")
    first.rename("first part")
    run_id = train(script, "--resume")["wandb_id"]
    (second,) = Path("run/wandb").glob("offline-run-*")
    assert first.name.endswith(run_id)
    assert second.name.endswith(run_id)
    assert_holds_the_evaluations(second, "run")


def test_a_logged_in_user_goes_online_and_survives_an_outage(script, serve, monkeypatch):
    url, asked = serve(answer(b"Service unavailable", 503))
    monkeypatch.setenv("WANDB_BASE_URL", url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    with pytest.warns(UserWarning, match="this run is offline"):
        train(script)
    assert "/graphql" in asked
    (folder,) = Path("run/wandb").glob("offline-run-*")
    assert_holds_the_evaluations(folder, "run")


def test_training_outlives_wandbs_own_process():
    patch = "         return (update_actor,)\n"
    kill = "+        if step == 5:\n+            wandb.setup().ensure_service()._proc._process.kill()\n"
    python(fork([kill + patch]).__file__, *TINY, "--run-dir", "run", "--log-freq", 1)
    assert read_evals("run")[-1]["step"] == "20"


def test_a_resumed_run_survives_an_outage_under_its_id(serve, monkeypatch):
    with stopping_at(td3_bc, 15):
        train(td3_bc)
    run_id = read_checkpoint("run/last.pt")["wandb_id"]
    wandb.finish()
    wandb.teardown()
    monkeypatch.setenv("WANDB_BASE_URL", serve(answer(b"Service unavailable", 503))[0])
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    assert "this run is offline" in python(td3_bc.__file__, *TINY, "--run-dir", "run", "--resume")
    assert read_checkpoint("run/last.pt")["wandb_id"] == run_id
    assert_holds_the_evaluations(max(Path("run/wandb").glob(f"offline-run-*{run_id}")), "run")


def test_a_slow_start_of_wandbs_service_is_waited_for_offline(monkeypatch):
    monkeypatch.setenv("WANDB__SERVICE_WAIT", "0.001")
    python(td3_bc.__file__, *TINY, "--run-dir", "run")
    (folder,) = Path("run/wandb").glob("offline-run-*")
    assert_holds_the_evaluations(folder, "run")


def test_training_goes_on_when_wandb_cannot_start_at_all(monkeypatch):
    def init(mode, real=wandb.init, **options):
        if mode != "disabled":
            raise wandb.Error("no service")
        return real(mode=mode, **options)

    monkeypatch.setattr(wandb, "init", init)
    with pytest.warns(UserWarning, match="this run is (offline|not tracked)") as warned:
        assert train(td3_bc)["evals"][-1]["step"] == 20
    assert "not tracked" in str(warned[-1].message)


def test_a_variable_that_wandb_cannot_read_is_refused(monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "soon")
    assert "init_timeout" in refusal(td3_bc, *TINY)


def test_a_bad_project_name_is_refused_before_anything_is_written(script, monkeypatch):
    assert "--wandb-project" in refusal(script, *TINY, "--wandb-project", "team/proj")
    monkeypatch.setenv("WANDB_PROJECT", "team/proj")
    assert "team/proj" in refusal(script, *TINY)


def test_every_flag_can_be_passed_as_wandbs_agents_write_it(script):
    other = {"compile": True, "resume": True, "run_dir": "[1, 2]", "hidden_sizes": (8, 4), "layer_norm": True}
    for args in (script.parse_args([]), dataclasses.replace(script.parse_args([]), **other)):
        settings = json.loads(json.dumps(dataclasses.asdict(args)))
        assert script.parse_args([f"--{key}={value}" for key, value in settings.items()]) == args
