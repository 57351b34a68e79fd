"""Video.

The video is 1080p H.264 at 25 frames a second and about 100 MB a minute, with B-frames and a start
each second. It is eight seconds of rendered colon, repeated, so few of its key frames are distinct
and their indexing is not what is timed. DCMTK's `storescu` sends it to `haustra serve`, and stills
are sent one after another for as long as it is pending. It then leaves by C-MOVE and by WADO-RS,
and ten seconds from its middle are fetched as the viewer plays them.

Extra memory is a process's peak resident size in a step, less its size before the video came,
when it had handled a still. The target is under 300 MB.

The plain script decodes every frame with PyAV, on as many threads as it likes, and measures its
sharpness at 240 lines. It is timed on the first 30 s, and scaled to the whole. Haustra's time
runs from the end of the C-STORE until the video is searchable, so it includes the stills.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from fractions import Fraction
from itertools import count, islice
from pathlib import Path

import av
import cv2
import numpy as np
import psutil
from pydicom import dcmread

from benchmarks import cache
from benchmarks.report import say, seconds, table
from harness import dcmtk, objects
from harness.deployment import Deployment
from harness.processes import free_port, is_listening, wait_until
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid
from haustra_dicom.derived.imported_video import wrap_video

RATE, LOOP, PLAIN_FRAMES, PLAYED = 25, 200, 750, 10
ENCODER = {
    "preset": "superfast",
    "x264-params": "keyint=25:scenecut=0:bframes=2:bitrate=13300",
}
PARTS = "Listener", "Worker", "Web server", "Others"


def loop():
    if (path := cache.folder("video") / "loop.mp4").exists():
        return path
    say("Encoding the loop")
    noise = np.random.default_rng(0).integers(0, 9, (1200, 1500, 1), np.uint8).repeat(3, 2)
    walls = [cv2.resize(objects.rendered(site, size=512), (1600, 1300)) for site in range(4)]
    with av.open(partial := path.with_stem("partial"), "w") as output:
        stream = output.add_stream("libx264", RATE, ENCODER, width=1920, height=1080)
        frame = np.zeros((1080, 1920, 3), np.uint8)
        for at in range(LOOP):
            site, shift, grain = at * len(walls) // LOOP, 4 * (at % 50), at * 37 % 120
            view = walls[site][shift:, shift:][:1080, :1350]
            frame[:, 550:1900] = cv2.add(view, noise[grain:, grain:][:1080, :1350])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode())
    return partial.replace(path)


def repeated(target, size):
    """Write the loop's packets again and again, and return the number of frames."""
    turns = max(round(size / loop().stat().st_size), 1)
    with av.open(target, "w") as output, av.open(loop()) as source:
        stream = output.add_stream_from_template(source.streams.video[0])
        for turn in range(turns):
            source.seek(0)
            for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                later = int(turn * Fraction(LOOP, RATE) / Fraction(packet.time_base))
                packet.pts, packet.dts, packet.stream = (
                    packet.pts + later,
                    packet.dts + later,
                    stream,
                )
                output.mux(packet)
    return turns * LOOP


def plain_script(path, frames):
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for frame in islice(container.decode(video=0), frames):
            cv2.Laplacian(frame.to_ndarray(width=426, height=240, format="gray"), cv2.CV_32F).var()


class Memory:
    """Linux keeps a process's peak resident size, and begins again when asked."""

    def __init__(self, server):
        everyone = psutil.Process(server.server.pid)
        everyone = [everyone, *everyone.children(recursive=True)]
        worker = [p for p in everyone if any("onnx" in m.path for m in p.memory_maps())]
        named = (
            server.listening_on(server.dicom_port),
            worker,
            server.listening_on(server.http_port),
        )
        self.parts = [*named, set(everyone).difference(*named)]
        self.before = {process: process.memory_info().rss for process in everyone}

    def during(self, action, *arguments):
        """The seconds that the action takes, and each part's extra megabytes."""
        for process in self.before:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        taken = seconds(action, *arguments)
        return taken, [max(map(self._extra, part)) for part in self.parts]

    def _extra(self, process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) << 10
        return max(peak - self.before[process], 0) / 1e6


class Run:
    def __init__(self, server, path):
        self.server, self.path, self.numbers, self.waits = server, path, count(), []
        self.header = dcmread(path, stop_before_pixels=True)
        self.still = cv2.resize(objects.rendered(9, size=512), (1350, 1080))

    def state(self, dataset):
        return self.server.get(f"/instances/{dataset.SOPInstanceUID}").json()["state"]

    def send_still(self):
        """Seconds from its C-STORE's success until it is searchable."""
        self.server.store(still := objects.image(self.still, "stills", next(self.numbers)))
        return seconds(wait_until, lambda: self.state(still) == "indexed", "a still is indexed")

    def receive(self):
        dcmtk.store(self.server.dicom_port, self.path, options=["-xn"])

    def index(self):
        while (state := self.state(self.header)) == "pending":
            self.waits.append(self.send_still())
            until = time.monotonic() + 2
            while time.monotonic() < until and self.state(self.header) == "pending":
                time.sleep(0.2)
        assert state == "indexed", state

    def move(self):
        keys = "QueryRetrieveLevel=STUDY", f"StudyInstanceUID={self.header.StudyInstanceUID}"
        done = dcmtk.run(
            *("movescu", "-v", "-S", "-aet", "PACS", "-aec", "HAUSTRA", "-aem", "PACS"),
            *("-k", keys[0], "-k", keys[1], "127.0.0.1", self.server.dicom_port),
        )
        assert "Final Move Response (Success)" in done.stdout, done.stdout

    def wado(self):
        address = f"{self.server.url}/dicom-web/studies/{self.header.StudyInstanceUID}"
        accept = {"Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'}
        answer = self.server.http.get(address, headers=accept, stream=True)
        assert sum(map(len, answer.iter_content(1 << 20))) > self.path.stat().st_size, answer

    def play(self):
        id_ = self.server.get(f"/instances/{self.header.SOPInstanceUID}").json()["id"]
        for second in range(PLAYED):
            first = (self.header.NumberOfFrames // 2 + second * RATE) % self.header.NumberOfFrames
            address = f"{self.server.url}/frames/{id_}-{first + 1}/segment.mp4"
            self.server.http.get(address).raise_for_status()


def measure(folder, megabytes, port):
    movie, wrapped = folder / "video.mp4", folder / "video.dcm"
    frames = repeated(movie, megabytes * 1e6)
    plain = seconds(plain_script, movie, PLAIN_FRAMES) * max(frames / PLAIN_FRAMES, 1)
    with movie.open("rb") as source, wrapped.open("wb") as target:
        target.writelines(wrap_video(source, ImportedStudy(derived_uid("video"), "P1")))
    movie.unlink()
    name = f"{wrapped.stat().st_size / 1e6:,.0f} MB, {frames:,} frames"
    say(name)
    server = Deployment(folder)
    try:
        server.add_peer("PACS", "query,retrieve", "--port", port)
        run = Run(server.start(), wrapped)
        idle = statistics.median([run.send_still() for _ in range(4)][1:])
        memory = Memory(server)
        steps = {
            "C-STORE": run.receive,
            "Until searchable": run.index,
            "C-MOVE": run.move,
            "WADO-RS": run.wado,
            f"Playing {PLAYED} s": run.play,
        }
        found = {step: memory.during(action) for step, action in steps.items()}
    finally:
        server.stop()
    ours, waits = found["Until searchable"][0], run.waits or [np.nan]
    figures = f"{ours:.1f}", f"{plain:.1f}", f"{plain / ours:.1f}×"
    stills = [f"{wait:.2f}" for wait in (idle, statistics.median(waits), max(waits))]
    rows = [[name, step, f"{t:.1f}", *map(round, extra)] for step, (t, extra) in found.items()]
    return rows, [name, *figures, *stills]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[200, 2000])
    sizes, port, results = parser.parse_args().megabytes, free_port(), []
    receiver = subprocess.Popen([dcmtk.PROGRAMS / "storescp", "+xa", "--ignore", str(port)])
    try:
        wait_until(lambda: is_listening(port), "storescp listens")
        for megabytes in sizes:
            with tempfile.TemporaryDirectory(dir=cache.folder("video")) as folder:
                results.append(measure(Path(folder), megabytes, port))
    finally:
        receiver.terminate()
        receiver.wait()
    memory = [f"{part}, extra MB" for part in PARTS]
    table(["Video", "Step", "Seconds", *memory], [row for rows, _ in results for row in rows])
    stills = "A still's wait when idle, s", "Meanwhile, median", "Meanwhile, longest"
    table(["Video", "Haustra, s", "Plain script, s", "Ratio", *stills], [r for _, r in results])


if __name__ == "__main__":
    main()
