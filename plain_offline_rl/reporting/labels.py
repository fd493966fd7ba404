"""An author's names and order for the report's methods."""

from plain_offline_rl.errors import require
from plain_offline_rl.reporting.cells import Cells


def arrange(cells: Cells, labels: dict[str, str], order: list[str]) -> Cells:
    """`order` may name a method or its label. The methods that it leaves out follow as they were."""
    known = f"The methods are {', '.join(map(repr, cells))}"
    for method in labels:
        require(method in cells, f"--labels: there is no {method!r}. {known}")
    names = {method: labels.get(method, method) for method in cells}
    require(len({*names.values()}) == len(names), "--labels gives two methods the same name")
    methods = {name: method for method, name in names.items()} | {method: method for method in cells}
    for name in order:
        require(name in methods, f"--order: there is no {name!r}. {known}")

    for method, label in labels.items():
        for cell in cells[method].values():
            cell.label = label
    return {names[method]: cells[method] for method in [*(methods[name] for name in order), *cells]}
