"""A process that scores a run's checkpoints, and the run's handle on it. They talk over its standard streams."""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

import torch

from plain_offline_rl.aliases import Checkpoint, Row, Script
from plain_offline_rl.probes import check_probe


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


class Worker:
    process: Any

    def __init__(self, script: Script, source: bytes) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.talker = ThreadPoolExecutor(1)
        self.talker.submit(send, self.process.stdin, (script.__file__, source, sys.path))

    def ask(self, contents: bytes) -> Row | None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            send(self.process.stdin, contents)
            return pickle.load(self.process.stdout)
        return None

    def score(self, checkpoint: Checkpoint) -> Future[Row | None]:
        """The result is None if anything went wrong."""
        contents = io.BytesIO()
        torch.save(checkpoint, contents)
        return self.talker.submit(self.ask, contents.getvalue())

    def close(self) -> None:
        self.process.kill()
        self.talker.shutdown()
        self.process.communicate()


def listen(messages: SimpleQueue) -> None:
    """The stream ends with the run, however that ends. Then so does this process, even in an episode."""
    try:
        while True:
            messages.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the run's to handle
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what a task prints is not taken for an answer
    messages: SimpleQueue = SimpleQueue()
    threading.Thread(target=listen, args=[messages], daemon=True).start()

    path, source, sys.path[:] = messages.get()
    script: Script = types.ModuleType("script")
    script.__file__ = path
    sys.modules["script"] = script
    exec(compile(source, path, "exec"), script.__dict__)  # as the run read it, whatever the file holds by now
    while True:
        checkpoint = torch.load(io.BytesIO(messages.get()), map_location="cpu", weights_only=True)
        args = script.Args(**checkpoint["args"])
        script.set_up_torch(args.device)
        check_probe(script, checkpoint, Path(path))
        send(answers, script.evaluate(script.make_policy(checkpoint), args))


if __name__ == "__main__":
    with suppress(BaseException):  # the run then evaluates by itself, and shows any fault
        serve()
    os._exit(1)
