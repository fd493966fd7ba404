"""Output that does not end the program when its encoding lacks a character."""

import io
import sys


def escape_unprintable() -> None:
    """On Windows, redirected output is in a code page that has no λ. Python treats `stderr` this way by itself."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.encoding.lower().startswith("utf"):
        sys.stdout.reconfigure(errors="backslashreplace")
