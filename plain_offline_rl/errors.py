"""Bad input, as one line. Any other exception is a bug, and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(SystemExit, ValueError):
    """A fault in what the user gave us. Uncaught, it ends the program as a script's `require` does."""

    def __init__(self, complaint: str) -> None:
        super().__init__(f"error: {' '.join(reason(complaint).split())}")


def reason(error: object) -> str:
    return str(error).removeprefix("error: ")


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


@contextmanager
def blame(subject: object = "", faults: Any = (OSError, ValueError, RuntimeError)) -> Iterator[None]:
    """Report `faults` raised inside as a fault of `subject`: a file, a flag or an id."""
    try:
        yield
    except faults as error:
        raise InputError(f"{subject}: {reason(error)}" if subject else str(error)) from error


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around the imports of packages that only this extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"install plain-offline-rl with its extra `{name}`, as with `pip install -e '.[{name}]'` in a clone"
        raise InputError(f"needs the package {error.name}: {advice}") from error
