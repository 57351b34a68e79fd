"""Compiled ONNX graphs, kept in the user's cache so that later starts need not load torch."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from haustra.file_store import remove_older, written_atomically
from haustra_workers.depth.hub import fingerprint_of

_KEPT_SECONDS = 30 * 86400


def kept_graph(fingerprint: str, compile_graph: Callable[[], bytes]) -> bytes:
    """`fingerprint` names all that decides the graph, apart from this package's code."""
    code = fingerprint_of(sorted(Path(__file__).parent.glob("*.py")))
    kept = platformdirs.user_cache_path("haustra") / "graphs" / f"{fingerprint}-{code}"
    with suppress(OSError):
        return kept.read_bytes()
    graph = compile_graph()
    # A cache that is full or read-only costs only the next start's time.
    with suppress(OSError), written_atomically(kept) as partial, partial.open("wb") as file:
        file.write(graph)
        file.flush()
        os.fsync(file.fileno())
        remove_older(kept.parent, _KEPT_SECONDS)
    return graph
