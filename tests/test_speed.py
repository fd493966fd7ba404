"""--compile and --precision compute the same thing as the default mode."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters

import iql
import speed
import td3_bc
from helpers import (
    OFFLINE,
    TINY,
    assert_same_run,
    make_agent,
    random_tensors,
    refusal,
    same_weights,
    stopping_at,
    train,
)
from plain_offline_rl import fast_update
from plain_offline_rl.checkpoints import build_agent
from plain_offline_rl.training.speed import has_bf16, use_bf16
from recipes import RECIPES, fork
from traces import replay

SCRIPTS = ["td3_bc", "iql"]
pytestmark = pytest.mark.usefixtures("fresh_compiler")
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def assert_close_weights(a, b):
    """Twenty updates move a weight by up to 6e-3."""
    torch.testing.assert_close(a["agent"], b["agent"], rtol=0, atol=1e-5)


def adam_steps(checkpoint):
    optimizers = {name: part["state"] for name, part in checkpoint["optimizers"].items() if "state" in part}
    return {name: {state["step"].item() for state in states.values()} for name, states in optimizers.items()}


@pytest.fixture
def built_for(request):
    """Only the named scripts are built as C++, unless $OFFLINE_RL_COMPILE_ALL is set. The others are traced."""

    def choose(script, *names):
        if script.PAPER not in names and "OFFLINE_RL_COMPILE_ALL" not in os.environ:
            request.getfixturevalue("trace_only")

    return choose


def compiling(agent, data):
    return fast_update.compile_update(agent, data, "cpu")


def test_the_authors_trace_replays_compiled(script, monkeypatch, built_for):
    built_for(script, "iql")
    weight_error, loss_error = replay(script, monkeypatch, make_update=compiling)
    assert counters["stats"]["unique_graphs"] > 0
    assert max(weight_error, loss_error) < 1e-9


@pytest.mark.parametrize("compiled", [False, True])
def test_the_authors_trace_replays_in_bf16(script, monkeypatch, compiled, built_for):
    """bf16 keeps 8 bits. The bound on weights is ten Adam steps of 3e-4, as rounding can turn a gradient's sign."""
    built_for(script, "iql")
    options = {"make_update": compiling} if compiled else {}
    weight_error, loss_error = replay(script, monkeypatch, torch.float32, precision="bf16", **options)
    assert 1e-6 < weight_error < 3e-3
    assert loss_error < 0.05


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.only(*OFFLINE)
def test_a_compiled_run_is_the_eager_run_and_resumes_exactly(script, device, built_for):
    """Equal weights need the same batches, noise, dropout and learning rate on every step."""
    if device == "cpu":
        built_for(script, *SCRIPTS)
    flags = ["--device", device, "--eval-freq", 7, *(["--dropout", 0.1] if script is iql else [])]
    if script is td3_bc:
        flags += ["--hidden-sizes", 128, 128, "--batch-size", 64]  # large enough for fast_update's own product
    whole = train(script, *flags, "--compile", folder="whole")
    assert not counters["graph_break"]
    assert not counters["inductor"]["cudagraph_skips"]
    switches = {*map(build_agent(whole, script.Args, script.Agent).schedule, range(1, 21))}
    assert counters["stats"]["unique_graphs"] == 1 + len(switches), "the compiler check and each switch"
    eager = train(script, *flags, folder="eager")
    assert adam_steps(whole) == adam_steps(eager)
    assert_close_weights(whole, eager)
    if script.PAPER in SCRIPTS or device == "cuda" or "OFFLINE_RL_COMPILE_ALL" in os.environ:  # each start traces anew
        with stopping_at(script, 9):
            train(script, *flags, "--compile")
        assert_same_run(train(script, *flags, "--compile", "--resume"), whole)


@pytest.mark.only("td3_bc")
def test_a_bf16_run_stores_float32_and_resumes_exactly_or_in_another_mode(script):
    whole = train(script, "--precision", "bf16", folder="whole")
    assert not same_weights(whole, train(script, folder="fp32"))
    moments = [state["exp_avg"] for state in whole["optimizers"]["critic_optimizer"]["state"].values()]
    assert {tensor.dtype for tensor in [*whole["agent"].values(), *moments]} == {torch.float32}
    for folder in ("run", "switched"):
        with stopping_at(script, 15):
            train(script, "--precision", "bf16", folder=folder)
    assert_same_run(train(script, "--precision", "bf16", "--resume"), whole)
    assert train(script, "--resume", folder="switched")["evals"][-1]["step"] == 20


def test_bf16_leaves_outputs_losses_and_evaluation_in_float32(script):
    data = random_tensors()
    half, full = make_agent(script, data).eval(), make_agent(script, data).eval()
    use_bf16(half)
    assert torch.equal(half.actor(data["observations"]), full.actor(data["observations"]))
    assert {value.dtype for value in half.train().update(data, *half.schedule(2)).values()} == {torch.float32}


@pytest.mark.only("td3_bc")
def test_bf16_warns_on_a_cpu_without_its_instructions(script, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.warns(UserWarning, match="no bf16 instructions"):
        train(script, "--precision", "bf16")


@pytest.mark.skipif(not has_bf16("cpu"), reason="only a CPU with bf16 instructions could round them")
@pytest.mark.only("td3_bc")
def test_the_default_products_are_float32_and_their_setting_can_be_read(script):
    train(script)  # `main` has now chosen the library for products
    assert torch.get_float32_matmul_precision() in ("highest", "medium")
    assert torch.backends.cuda.matmul.allow_tf32 in (False, True)
    torch.manual_seed(0)
    for rows, inner, columns in [(256, 256, 256), (256, 14, 256), (256, 256, 1), (10, 256, 256), (1024, 1024, 1024)]:
        x, y = torch.randn(rows, inner), torch.randn(inner, columns)
        assert (x @ y - x.double() @ y.double()).abs().max() < 1e-3  # bf16 errs by 0.05 or more


@pytest.mark.only("td3_bc")
def test_a_run_flushes_denormal_numbers(script):
    assert torch.tensor(1e-30) * 1e-10 > 0
    train(script)
    assert torch.tensor(1e-30) * 1e-10 == 0


@pytest.mark.only("td3_bc")
def test_an_older_pytorch_trains_but_names_the_version_that_compiles(script, monkeypatch):
    whole = train(script, folder="newer")
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.6.0"))
    assert_close_weights(train(script), whole)
    for flag in ("--compile", "--precision=bf16"):
        assert "PyTorch 2.11 or newer, and this is 2.6.0" in refusal(script, *TINY, flag)


def test_a_recipe_with_a_clipped_gradient_trains_compiled(built_for):
    built_for(td3_bc)
    line = "        minimize(critic_loss, self.critic_optimizer{})\n"
    mine = fork([*RECIPES["Prioritised sampling"], "-" + line.format("") + "+" + line.format(", max_norm=0.1")])
    compiled = train(mine, "--compile", "--policy-freq", 1)
    assert not counters["graph_break"]
    assert_close_weights(compiled, train(mine, "--policy-freq", 1, folder="eager"))


@pytest.mark.usefixtures("trace_only")
def test_a_fork_with_a_graph_break_and_another_optimiser_trains_compiled():
    line = "        self.actor_optimizer = torch.optim.{}(self.actor.parameters(), args.actor_lr{})\n"
    other_optimiser = "-" + line.format("Adam", ", fused=True") + "+" + line.format("SGD", ", momentum=0.9")
    graph_break = "+        print(f'{critic_loss.item():.3f}')\n         minimize(critic_loss, self.critic_optimizer)\n"
    mine = fork([other_optimiser, graph_break])
    compiled = train(mine, "--compile", "--policy-freq", 1)
    assert counters["graph_break"]
    assert_close_weights(compiled, train(mine, "--policy-freq", 1, folder="eager"))


@pytest.mark.usefixtures("trace_only")
def test_a_fork_that_changes_python_values_in_the_middle_of_a_run_trains_compiled():
    """A number in `args`, an optimiser's rate, a global, and a branch."""
    changes = """\
+        if step == 8:
+            self.args.discount = 0.5
+            self.critic_optimizer.param_groups[0]["lr"] = 1e-3
+            globals()["WEIGHT"] = 30.0
+        self.is_late = step > 14
         update_actor = step % self.args.policy_freq == 0
"""
    uses = "+        critic_loss = critic_loss + WEIGHT * (qs.mean() if self.is_late else qs.square().mean())\n"
    edits = [
        changes,
        "+WEIGHT = 0.0\n Tensors = dict[str, Tensor]\n",
        uses + "         minimize(critic_loss, self.critic_optimizer)\n",
    ]
    compiled = train(fork(edits), "--compile", "--policy-freq", 1)
    assert counters["stats"]["unique_graphs"] >= 4
    assert_close_weights(compiled, train(fork(edits), "--policy-freq", 1, folder="eager"))


class Toy(torch.nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.net, self.unused = kind, torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
        self.held = {"adam": [torch.optim.Adam(self.parameters(), 0.01, **options)]}
        self.decay = torch.optim.lr_scheduler.StepLR(self.held["adam"][0], 1, 0.5) if kind == "scheduler" else None

    def update(self, data):
        for _ in range(2 if self.kind == "two steps" else 1):
            loss = self.net(data["x"]).square().sum()
            td3_bc.minimize(loss, self.held["adam"][0])
        if self.decay:
            self.decay.step()
        return {"loss": loss}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("plain", {"weight_decay": 0.5, "decoupled_weight_decay": True, "amsgrad": True, "betas": (0.5, 0.1)}),
        ("plain", {"weight_decay": 0.5, "maximize": True, "eps": 0.1}),
        ("two steps", {}),
        ("scheduler", {}),
    ],
)
@pytest.mark.usefixtures("trace_only")
def test_any_agent_compiles_to_what_it_computes(kind, options):
    compiled, eager, data = Toy(kind, **options), Toy(kind, **options), {"x": torch.randn(5, 3)}
    update = fast_update.compile_update(compiled, data, "cpu")
    for _ in range(3):
        torch.testing.assert_close(update(data), eager.update(data))
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
    assert bool(counters["graph_break"]) == (kind == "scheduler")


@pytest.mark.usefixtures("trace_only")
def test_one_process_compiles_any_number_of_agents():
    for rows in range(2, 12):
        fast_update.compile_update(Toy("plain"), {}, "cpu")({"x": torch.randn(rows, 3)})
    assert counters["stats"]["unique_graphs"] == 10


class ByHand(Toy):
    def update(self, data, calls):
        for call in calls:
            if call == "backward":
                self.net(data["x"]).square().sum().backward()
            else:
                getattr(self.held["adam"][0], call)()
        return {}


@pytest.mark.parametrize(
    "updates",
    [
        ["zero_grad backward", "backward", "backward step"],
        ["backward", "backward step zero_grad"],
        ["zero_grad backward step", "zero_grad backward", "backward step"],
    ],
)
@pytest.mark.usefixtures("trace_only")
def test_gradients_may_accumulate_over_compiled_updates(updates):
    compiled, eager = ByHand("plain", eps=1.0), ByHand("plain", eps=1.0)
    update = fast_update.compile_update(compiled, {}, "cpu")
    for calls in 2 * updates:
        inputs = {"x": torch.randn(5, 3)}, tuple(calls.split())
        update(*inputs)
        eager.update(*inputs)
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


@pytest.mark.usefixtures("trace_only")
def test_a_step_on_gradients_that_were_dropped_is_refused():
    update, data = fast_update.compile_update(ByHand("plain"), {}, "cpu"), {"x": torch.randn(5, 3)}
    update(data, ("zero_grad", "backward", "step"))
    update(data, ())
    with pytest.raises(RuntimeError, match="without --compile"):
        update(data, ("backward", "step"))


@pytest.mark.usefixtures("trace_only")
def test_an_optimisers_hooks_run_when_compiled():
    agent, data = Toy("plain"), {"x": torch.randn(5, 3)}
    update = fast_update.compile_update(agent, data, "cpu")
    update(data)
    agent.held["adam"][0].register_step_post_hook(lambda *_: agent.net.bias.data.zero_())
    with pytest.warns(UserWarning, match="step hooks"):
        update(data)
    assert not agent.net.bias.any()


def test_only_compiling_needs_a_compiler():
    command, env = [sys.executable, td3_bc.__file__, *TINY], os.environ | {"CXX": "/missing/g++"}
    refused = subprocess.run([*command, "--compile"], env=env, capture_output=True, text=True)
    assert refused.returncode == 1
    assert refused.stderr.splitlines()[-1].startswith("error: --compile needs a C++ compiler")
    assert "Traceback" not in refused.stderr
    assert not list(Path().iterdir())
    assert subprocess.run(command, env=env).returncode == 0


@pytest.mark.parametrize(("variable", "threads"), [(None, 1), ("2", 2)])
@pytest.mark.only("td3_bc")
def test_a_run_takes_one_thread_unless_told_otherwise(script, monkeypatch, variable, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if variable:
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
    torch.set_num_threads(2)
    train(script)
    assert torch.get_num_threads() == threads


@pytest.mark.only(*speed.PRODUCTS, *speed.OTHERS)
def test_the_benchmark_times_each_scripts_updates(script):
    sizes = "--hidden-sizes 8" if hasattr(script.Args, "hidden_sizes") else ""
    update = speed.updater(script, f"{sizes} --batch-size 8", "cpu")
    first = update()
    loss = "critic_loss" if "critic_loss" in first else next(iter(first))
    assert first[loss] != update()[loss]
    assert speed.rate(update, speed.Args(seconds=0.01)) > 0


def test_the_benchmark_has_every_script_that_compiles():
    compiling = {name for name in speed.SCRIPTS if hasattr(speed.our_script(name).Args, "compile")}
    assert compiling == {*speed.PRODUCTS, *speed.OTHERS}


def test_the_benchmarks_tables_follow_from_its_timings():
    assert speed.peer_rate("echo 'updates per second:' 12.5") == 12.5
    keys = ("iql", "default"), ("iql", "--compile"), ("iql", "peer")
    rounds = [dict(zip(keys, rates, strict=True)) for rates in [(50, 100, 100), (80, 200, 100), (60, 120, 50)]]
    row = "| iql | peer | 100 (50 to 100) | 0.80 | 2.00 |  | 0.50 to 1.20, 1.00 to 2.40 |"
    assert row in speed.update_table(rounds)
    protocol = speed.protocol_table(rounds, {keys[2]: [500, 0, 0]}, per_step=0.0005, saving=2.5)
    assert "| iql | peer | 200 | 83.3% | 4.2% | 8.3% | 4.2% |" in protocol
