"""What lies below the marker holds for the forks that people write."""

from pathlib import Path

import pytest
import torch

from helpers import assert_same_run, same_weights, stopping_at, task_flags, train
from recipes import fork

AFTER_ARGS = "         self.args = args\n"
BEFORE_BATCH = "         args = self.args\n"


def added(*lines):
    return "".join(f"+        {line}\n" for line in lines)


def test_an_actor_that_samples_leaves_training_alone_and_repeats_its_score(script, capsys):
    noisy = "self.actor.register_forward_hook(lambda _, __, action: action + torch.randn_like(action))"
    anchor = next(line for line in Path(script.__file__).read_text().splitlines(True) if "self.critics = " in line)
    mine = fork([added(noisy) + " " + anchor], script.__file__)
    last = train(mine, *task_flags(script))
    assert same_weights(last, train(mine, *task_flags(script), "--eval-freq", 3, folder="other"))
    capsys.readouterr()
    for seed in (1, 2):
        torch.manual_seed(seed)
        mine.main(["--evaluate", "run/last.pt"])
        assert mine.describe(last["evals"][-1]) in capsys.readouterr().out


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
    task = task_flags(script)
    whole = train(mine, *task, folder="whole")
    with stopping_at(mine, 15):
        train(mine, *task)
    assert_same_run(train(mine, *task, "--resume"), whole)


BUGS = {"undefined": NameError, "int('a')": ValueError, "{}['a']": KeyError, "len(1)": TypeError}
PLACES = [
    "    locomotion = re.fullmatch(LOCOMOTION_ID, env_id)\n",  # make_env
    "    columns: Arrays = {}\n",  # read_columns
    "    metrics: Tensors = {}\n",  # fit
]


@pytest.mark.parametrize("place", PLACES, ids=["make_env", "read_columns", "fit"])
def test_a_bug_keeps_its_traceback(script, place):
    for bug, kind in BUGS.items():
        with pytest.raises(kind) as caught:
            train(fork([f"+    {bug}\n {place}"], script.__file__), *task_flags(script), "--resume")
        assert caught.type is kind


@pytest.mark.only("td3_bc")
def test_blame_names_its_subject_for_bad_input_alone(script):
    with pytest.raises(script.InputError, match="^file: "), script.blame("file"):
        float("a")
    with pytest.raises(AttributeError), script.blame("file"):
        script.missing()
