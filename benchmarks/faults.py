"""Faults

Three `storescu` senders and a searching client keep a worker busy while faults come in a seeded
order. The listener, the web server, a worker in mid-batch, or all processes at once get SIGKILL.
The disk with the data folder and the index is filled to its last byte. In a cluster, Redis is also
restarted and emptied, and PostgreSQL stopped as by a crash and started. Senders never repeat what
was acknowledged. At the end, each such object must be stored byte for byte, have one row of
features and one in the index, and pass `haustra verify`. Only after all processes are killed does
the run start anything itself, as a service manager would. Power loss is not simulated.
"""

import argparse
import shutil
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.report import say, table
from harness.faults import run_faults

WAYS = "embedded", "cluster"


def row(way, seed, faults):
    # Kept if the run fails, for its log.
    folder = Path(tempfile.mkdtemp(prefix=f"haustra-faults-{way}-"))
    try:
        tally = run_faults(folder, cluster=way == "cluster", seed=seed, faults=faults)
    except BaseException:
        traceback.print_exc()  # Now, and not once the other way has ended.
        raise
    assert tally.faults["fill_disk"], "Mounting the disk that is filled needs root"
    shutil.rmtree(folder)
    say(figures := [way.capitalize(), tally.faults.total(), tally.refused, len(tally.acknowledged)])
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=8)
    parser.add_argument("--way", choices=WAYS)
    options = parser.parse_args()
    ways = [options.way] if options.way else WAYS
    with ProcessPoolExecutor(len(ways)) as pool:
        rows = list(pool.map(partial(row, seed=options.seed, faults=options.faults), ways))
    table(["", "Faults", "Transfers tried again", "Acknowledged, intact and indexed once"], rows)


if __name__ == "__main__":
    main()
