"""The committed results, and what the README says of them."""

from statistics import mean, stdev

import pytest

import results
from helpers import ROOT


def test_the_readmes_table_is_the_committed_results():
    assert results.table(results.read_panels()) in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["TD3+BC", "IQL"])
def test_the_committed_results_are_within_noise_of_the_authors_code(method):
    panels = results.read_panels()
    assert len(panels) == 3
    for panel in panels.values():
        ours, theirs = ([seed[20_000] for seed in panel[name]] for name in (method, f"{method}, authors' code"))
        assert len(ours) == len(theirs) == 5
        assert mean(ours) >= mean(theirs) - 2.5 * stdev(theirs) * (2 / 5) ** 0.5
