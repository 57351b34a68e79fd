"""Timing, and printing the figures as Markdown."""

import statistics
import sys
import time

from rich import progress
from rich.console import Console


def table(headings, rows):
    for row in headings, ["---"] * len(headings), *rows:
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def say(text):
    """Progress, which is not part of the page."""
    print(text, file=sys.stderr, flush=True)


def track(items, what):
    return progress.track(items, what, console=Console(stderr=True))


def seconds(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def median_ms(action, inputs):
    return 1000 * statistics.median(seconds(action, each) for each in inputs)
