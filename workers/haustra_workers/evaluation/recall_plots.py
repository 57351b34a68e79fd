"""Mean recall against the number of results, as a picture for each set of queries."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from haustra.arrays import I64
from haustra.errors import InvalidInputError
from haustra.file_store import written_atomically
from haustra_workers.evaluation.histogram_methods import BINNINGS, METHODS, OURS
from haustra_workers.evaluation.ranking import recalls


def plot_recall(
    title: str, ranks: Mapping[str, Sequence[I64]], cutoffs: Sequence[int], folder: Path
) -> None:
    """Write a PNG file named after the title. Methods that use colour alone are dashed."""
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    tops = np.unique(np.geomspace(1, max(cutoffs), 40).round().astype(int))
    for method, queries in ranks.items():
        axes.plot(
            tops,
            [np.mean(recalls(queries, top)) for top in tops],
            "--" if method in BINNINGS else "-",
            color="black" if method == OURS else colormaps["tab10"](METHODS.index(method) % 10),
            label=method,
        )
    axes.set(title=title.capitalize(), xlabel="Results", ylabel="Mean recall", xscale="log")
    axes.set(ylim=(0, 1.02), xticks=cutoffs, xticklabels=cutoffs)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    path = folder / f"{re.sub(r'[^a-z0-9]+', '-', title).strip('-')}.png"
    try:
        with written_atomically(path) as partial:
            figure.savefig(partial, format="png", dpi=150)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written ({error.strerror}).") from error
