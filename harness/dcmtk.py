"""DCMTK's clients, as the independent side of each DICOM exchange."""

import subprocess
import tempfile
from pathlib import Path

from pydicom import dcmread

# By full path, since pynetdicom installs programs of the same names.
PROGRAMS = Path("/usr/bin")


def run(program, *arguments):
    command = [PROGRAMS / program, *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", timeout=300
    )


def store(port, *files, options=("-xy",), ae="TOWER"):
    done = run(
        "storescu", "-v", "-R", *options, "-aet", ae, "-aec", "HAUSTRA", "127.0.0.1", port, *files
    )
    assert done.stdout.count("Store Response (Success)") == len(files), done.stdout


def find(port, level, *keys, ae="PACS", model="-S"):
    """The answers, and the client's log."""
    keys = [part for key in (f"QueryRetrieveLevel={level}", *keys) for part in ("-k", key)]
    with tempfile.TemporaryDirectory() as folder:
        options = ["-v", model, "-X", "-od", folder, "-aet", ae, "-aec", "HAUSTRA"]
        done = run("findscu", *options, *keys, "127.0.0.1", port)
        return [dcmread(path) for path in sorted(Path(folder).iterdir())], done.stdout
