"""Run the timed benchmarks, all or those named, and write their sections of the page of figures."""

import argparse
import ast
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.report import say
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
PREFACE = """# Performance

`make bench` writes this page, and `make bench ARGS=NAME` one section of it. Within a section,
Haustra and its peer are timed in one run, and clients share the cores with the servers. The CUDA
path is unmeasured.
"""


def machine():
    cpus = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"^model name\s*: (.*)", cpus, re.MULTILINE) or ["unnamed"]
    return f"{len(names)} cores ({names[0]})"


def title_and_method(name):
    """A benchmark's docstring gives both."""
    source = (ROOT / "benchmarks" / f"{name}.py").read_text()
    title, _, method = ast.get_docstring(ast.parse(source)).partition("\n")
    return title.rstrip("."), method


def section(name):
    """A script's docstring gives the title and the method, and its output the figures."""
    title, method = title_and_method(name)
    say(f"== {name}")
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    figures = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    parts = f"## {title}", method, figures, f"`make bench ARGS={name}`, on {machine()}."
    return "\n\n".join(part.strip() for part in parts) + "\n"


def sections():
    parts = re.split(r"^(?=## )", PAGE.read_text(), flags=re.MULTILINE)[1:] if PAGE.exists() else []
    return {re.findall(r"ARGS=(\w+)`", part)[-1]: part.rstrip() + "\n" for part in parts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(TIMED))
    names = parser.parse_args().names or TIMED
    if unknown := set(names) - set(TIMED):
        parser.error(f"there is no benchmark called {unknown.pop()}")
    for name in names:
        page = {name: section(name)}
        page = sections() | page
        PAGE.write_text("\n".join([PREFACE, *(page[each] for each in TIMED if each in page)]))


if __name__ == "__main__":
    main()
