"""Research export

Kvasir-SEG's frames, set in a tower's 1920×1080 layout and already indexed, are exported by
`haustra export`, timed from its start to its exit, and by a running worker, timed from the request
to the end of the download. The plain script reads each with pydicom, crops to the largest lit
contour with OpenCV, blanks what RapidOCR finds there, and writes the picture and its mask as PNG,
on every core. It pools nothing over an exam, and makes no depth, features or check for duplicates;
Haustra's times include all of those.

The script runs on the smaller set, and its rate for the larger follows from its start and its time
for each frame. The command is compared with the script and its start, and the API with the script
once it has started. What the cleaner finds in a frame is kept. So the command's time includes the
search for writing, and the API's, which comes second, does not, as after an idle worker's cleaning.
"""

import argparse
import shutil
import subprocess
import sys
import time

from benchmarks.report import say, seconds, table
from benchmarks.servers import hd_stills, new_deployment
from harness.exporting import rows
from harness.in_process import put


def plain_seconds(files, folder, *options):
    """Its start, and each frame."""
    command = [sys.executable, "-m", "benchmarks.plain_export", folder, *files, *options]
    began = time.perf_counter()
    each = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - began - each * len(files), each


def through_api(server, count):
    export = server.post("/exports").json()
    while export["state"] in ("queued", "running"):
        time.sleep(0.2)
        export = server.get(f"/exports/{export['id']}").json()
    address = f"{server.url}/api/v1/exports/{export['id']}/download"
    with server.http.get(address, stream=True) as answer:
        assert answer.ok and export["frames"] == count, export
        with (server.folder / "export.zip").open("wb") as file:
            shutil.copyfileobj(answer.raw, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10, help="The usual number of frames.")
    usual = parser.parse_args().frames
    files, columns = hd_stills(10 * usual), []
    with new_deployment("Embedded") as server:
        start, each = plain_seconds(files[:usual], server.folder)
        _, detecting = plain_seconds(files[:usual], server.folder, "--detect-only")
        server.start()
        for count in usual, len(files):
            for path in files[:count]:
                put(server.archive, path.read_bytes())
            server.settle()
            out, plain = server.folder / f"out-{count}", start + count * each
            command = seconds(server.run, "export", out, "--project", "bench")
            api = seconds(through_api, server, count)
            columns.append(
                [
                    *(f"{rate:.2f}" for rate in (count / plain, 1 / each, 1 / detecting)),
                    f"{count / command:.2f} ({plain / command:.1f}×)",
                    f"{count / api:.2f} ({count * each / api:.1f}×)",
                ]
            )
            say(columns[-1])
        exported = len(rows(out, "manifest"))
    names = (
        *("The plain script, with its start", "The plain script, once started"),
        *("The same with RapidOCR's detector alone", "`haustra export`", "The API"),
    )
    headings = ["Frames a second", f"{usual} frames", f"{len(files)} frames"]
    table(headings, zip(names, *columns, strict=True))
    print(f"Haustra exported {exported} of the {len(files)} frames, and listed any others.")


if __name__ == "__main__":
    main()
