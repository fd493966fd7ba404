"""The command `plain-offline-rl`."""

import sys
from importlib import import_module

from plain_offline_rl.errors import require
from plain_offline_rl.streams import escape_unprintable

COMMANDS = {  # the module of each, and what it does
    "fork": ("forking.fork", "write out one of the algorithm scripts, to run or to edit"),
    "sync": ("forking.sync", "bring a fork up to date"),
    "sweep": ("sweeping.sweep", "run scripts x datasets x settings x seeds"),
    "report": ("reporting.report", "turn runs into tables and figures"),
    "convert": ("logs.convert", "turn logs into a dataset"),
    "assess": ("assessing.assess", "check policies against a log"),
    "export": ("exporting.export", "write a checkpoint's policy as ONNX"),
    "collect": ("collecting.collect", "roll out a policy, and write a dataset"),
    "save-buffer": ("collecting.save_buffer", "write the buffer of a run of td3.py as a dataset"),
    "score-team": ("online_tasks.score_team", "score a checkpoint of maddpg.py against two baselines"),
}


def main(argv: list[str] | None = None) -> None:
    escape_unprintable()
    word, *flags = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if word in ("-h", "--help"):
        print("usage: plain-offline-rl COMMAND [--help]\n")
        for name, (_, summary) in COMMANDS.items():
            print(f"  {name:13}{summary}")
        return
    name = word.replace("_", "-")
    require(name in COMMANDS, f"{word} is not one of the commands {', '.join(COMMANDS)}")
    sys.argv[0] = f"plain-offline-rl {name}"  # for its --help
    import_module(f"plain_offline_rl.{COMMANDS[name][0]}").main(flags)


if __name__ == "__main__":
    main()
