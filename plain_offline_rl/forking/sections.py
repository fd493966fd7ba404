"""The named sections that the project's own scripts share."""

import re

from plain_offline_rl.scripts import SCRIPTS

SECTION = re.compile(r"(?ms)^# ---- ([^\n]+)\n.*?(?=\s*(?:^# ---- |\Z))")


def with_originals() -> dict[str, str]:
    """Each script's text, with every section as the first of td3_bc.py, td3.py and the others has it."""
    texts = {name: SCRIPTS[name].read_text(encoding="utf-8") for name in ["td3_bc", "td3", *SCRIPTS]}
    originals: dict[str, str] = {}
    return {
        name: SECTION.sub(lambda section: originals.setdefault(section[1], section[0]), text)
        for name, text in texts.items()
    }
