"""Real services, clients and objects for the tests and the benchmarks."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
