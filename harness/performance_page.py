"""The page of figures that `make bench` writes, with a section for each timed benchmark."""

import ast

from harness import ROOT

TIMED = [
    "pacs",
    "indexing",
    "depth_speed",
    "video",
    "interfaces",
    "scale",
    "topology",
    "matching",
    "viewer",
    "cards",
    "export",
    "backup",
    "faults",
]
PAGE = ROOT / "docs" / "evaluation" / "performance.md"


def title_and_method(name):
    """A benchmark's docstring gives both."""
    source = (ROOT / "benchmarks" / f"{name}.py").read_text()
    title, _, method = ast.get_docstring(ast.parse(source)).partition("\n")
    return title.rstrip("."), method
