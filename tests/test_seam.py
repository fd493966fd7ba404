"""What lies below the marker holds for the forks that people write."""

from pathlib import Path

import pytest
import torch

from helpers import TINY, assert_same_run, refusal, same_weights, stopping_at, train
from plain_offline_rl.errors import InputError, blame
from plain_offline_rl.results import describe
from recipes import fork

SCRIPTS = ["td3_bc"]
AFTER_ARGS = "         self.args = args\n"
BEFORE_BATCH = "         args = self.args\n"


def added(*lines):
    return "".join(f"+        {line}\n" for line in lines)


def test_an_actor_that_samples_leaves_training_alone_and_repeats_its_score(script, capsys):
    noisy = "self.actor.register_forward_hook(lambda _, __, action: action + torch.randn_like(action))"
    anchor = next(line for line in Path(script.__file__).read_text().splitlines(True) if "self.critics = " in line)
    mine = fork([added(noisy) + " " + anchor], script.__file__)
    last = train(mine)
    assert same_weights(last, train(mine, "--eval-freq", 3, folder="other"))
    capsys.readouterr()
    for seed in (1, 2):
        torch.manual_seed(seed)
        mine.main(["--evaluate", "run/last.pt"])
        assert describe(last["evals"][-1]) in capsys.readouterr().out


ADAM = "torch.optim.Adam({}, 0.1)"
HOLDERS = {  # the lines of __init__, then how `update` reaches the optimiser
    "a list": (["self.w = nn.Parameter(torch.ones(2))", f"self.held = [{ADAM.format('[self.w]')}]"], "self.held[0]"),
    "a dictionary of tuples": (
        ["self.w = nn.Parameter(torch.ones(2))", f"self.held = {{'a': (1, {ADAM.format('[self.w]')})}}"],
        "self.held['a'][1]",
    ),
    "a submodule": (
        [
            "self.held = nn.ModuleList([nn.Linear(2, 1)])",
            f"self.held[0].adam = {ADAM.format('self.held.parameters()')}",
        ],
        "self.held[0].adam",
    ),
    "with a plain tensor": (
        ["self.w = torch.ones(2, requires_grad=True)", f"self.held = {ADAM.format('[self.w]')}"],
        "self.held",
    ),
    "with modules in a plain list": (
        ["self.nets = [nn.Linear(2, 1)]", f"self.held = {ADAM.format('self.nets[0].parameters()')}"],
        "self.held",
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_optimiser_is_checkpointed_wherever_it_is_kept(script, holder):
    lines, optimizer = HOLDERS[holder]
    step = [
        f"w = {optimizer}.param_groups[0]['params'][0]",
        f"minimize((w - torch.rand(())).square().sum(), {optimizer})",
    ]
    mine = fork(
        [
            AFTER_ARGS + added(*lines),
            BEFORE_BATCH + added(*step, "self.seen.copy_(w.detach().sum())"),
            AFTER_ARGS + added("self.seen = nn.Buffer(torch.zeros(()))"),
        ],
        script.__file__,
    )
    whole = train(mine, folder="whole")
    with stopping_at(mine, 15):
        train(mine)
    assert_same_run(train(mine, "--resume"), whole)


BUGS = {"undefined": NameError, "int('a')": ValueError, "{}['a']": KeyError, "len(1)": TypeError}
PLACES = {
    "make_env": "    if re.fullmatch(LOCOMOTION, env_id):\n",
    "load_dataset": '    data["terminals"] = data["terminals"] != 0\n',
    "fit": "    metrics: Tensors = {}\n",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_bug_keeps_its_traceback(script, place):
    for bug, kind in BUGS.items():
        with pytest.raises(kind) as caught:
            train(fork([f"+    {bug}\n {PLACES[place]}"], script.__file__), "--resume")
        assert caught.type is kind


def test_blame_names_its_subject_for_bad_input_alone(script):
    with pytest.raises(InputError, match="^error: file: "), blame("file"):
        float("a")
    with pytest.raises(AttributeError), blame("file"):
        script.missing()


@pytest.mark.only("td3_bc", "fql")
def test_a_checkpoint_survives_a_harmless_edit_and_is_refused_after_one_to_its_actor(script):
    train(fork([BEFORE_BATCH + added("pass")], script.__file__))
    fork([BEFORE_BATCH + added("print('harmless')")], script.__file__).load_policy("run/last.pt")
    anchor = next(line for line in Path(script.__file__).read_text().splitlines(True) if "self.critics = " in line)
    softer = "self.actor.register_forward_hook(lambda _, __, action: F.softsign(action))"
    edited = fork([added(softer) + " " + anchor], script.__file__)
    (source,) = Path("run").glob("source-*.py")
    for flags in (["--evaluate=run/last.pt"], [*TINY, "--run-dir=run", "--resume", "--max-timesteps=30"]):
        assert source.name in refusal(edited, *flags)
    with pytest.raises(ValueError, match="other actions"):
        edited.load_policy("run/last.pt")
    assert train(edited, "--init-from", "run/last.pt", folder="new")["evals"][-1]["step"] == 20
