"""Where benchmarks keep their costly inputs between runs."""

import os
from pathlib import Path

import platformdirs


def folder(name):
    root = os.environ.get("HAUSTRA_BENCH_CACHE") or platformdirs.user_cache_path("haustra-bench")
    path = Path(root) / name
    path.mkdir(parents=True, exist_ok=True)
    return path
