"""A table of each method's settings, as a paper's appendix has one."""

from collections import defaultdict

from plain_offline_rl.reporting.cells import Cells
from plain_offline_rl.reporting.markup import Row
from plain_offline_rl.reporting.runs import INCIDENTAL
from plain_offline_rl.sweeping.variants import word


def settings_table(cells: Cells) -> tuple[Row, list[Row]]:
    """A row for each flag. One whose value depends on the dataset has a row for each dataset."""
    values: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))  # flag, dataset and method
    for method, column in cells.items():
        for dataset, cell in column.items():
            settings = cell.first.settings
            for flag in settings.keys() - INCIDENTAL:
                values[flag][dataset][method] = word(settings[flag])

    rows = []
    for flag, by_dataset in sorted(values.items()):
        pairs = {pair for row in by_dataset.values() for pair in row.items()}
        if len(dict(pairs)) == len(pairs):
            named = {flag: dict(pairs)}
        else:
            named = {f"{flag}, on {dataset}": row for dataset, row in sorted(by_dataset.items())}
        rows += [[name, *(row.get(method, "") for method in cells)] for name, row in named.items()]
    return ["Setting", *cells], [*rows]
