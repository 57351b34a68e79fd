"""Each way in to a search

An archive holds one exam's worth of HD frames, and then ten times that. Each time is the median of
requests made one at a time, with `scope=all&group=frame`. C-FIND's includes its association, and
the command's includes starting Python. C-FIND must give the same ranking as HTTP. The peers of the
searches themselves are in the sections on topology and on duplicates.
"""

import argparse
from functools import partial

from pydicom import dcmread
from pydicom.encaps import get_frame

from benchmarks.report import median_ms, table
from benchmarks.servers import WAYS, hd_stills, new_deployment
from harness import dcmtk
from harness.similar_find import find_similar
from haustra.search.parameters import Mode

ALL = {"scope": "all", "group": "frame"}


def timed(server, datasets):
    def over_http(dataset, **asked):
        return [result["sop_instance_uid"] for result in server.similar(dataset, **asked)]

    def over_dicom(dataset, **asked):
        found, _ = find_similar(server.dicom_port, dataset.SOPInstanceUID, **asked)
        return [answer.SOPInstanceUID for answer in found]

    def upload(dataset):
        assert server.post("/search", files={"image": get_frame(dataset.PixelData, 0)}).ok

    def picture(name, dataset):
        assert server.get(f"/instances/{dataset.SOPInstanceUID}/frames/1/{name}").ok

    times = {}
    for mode in Mode:
        asked = ALL | {"mode": mode.value}
        assert over_http(datasets[0], **asked) == over_dicom(datasets[0], **asked)
        times[f"`{mode}`, HTTP"] = median_ms(partial(over_http, **asked), datasets)
        times[f"`{mode}`, C-FIND"] = median_ms(partial(over_dicom, **asked), datasets)
    times["An uploaded picture"] = median_ms(upload, datasets)
    for name in "image.png", "depth.png":
        times[f"`{name}`"] = median_ms(partial(picture, name), datasets)
    uids = [dataset.SOPInstanceUID for dataset in datasets[:2]]
    times["`haustra search`"] = median_ms(lambda u: server.run("search", u, "--scope=all"), uids)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exam", type=int, default=20, help="The usual number of frames.")
    usual = parser.parse_args().exam
    stills, columns = hd_stills(10 * usual), {}
    for way in WAYS:
        with new_deployment(way) as server:
            server.start()
            for new in stills[:usual], stills[usual:]:
                dcmtk.store(server.dicom_port, *new)
                frames = server.settle()["frames"]
                columns[f"{way}, {frames}"] = timed(server, [dcmread(path) for path in new[:9]])
    names = next(iter(columns.values()))
    table(["ms", *columns], [[n, *(f"{c[n]:,.0f}" for c in columns.values())] for n in names])


if __name__ == "__main__":
    main()
