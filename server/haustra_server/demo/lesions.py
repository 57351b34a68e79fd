"""The demo's lesions. Their histology is invented, and says so wherever it is shown."""

import math

from haustra import synthetic
from haustra.archive import Archive
from haustra.lesions import (
    Findings,
    LesionFrame,
    Paris,
    Segment,
    create_lesion,
    lesions_of_studies,
    link,
)
from haustra.pathology.wording import categorise
from haustra_server.demo.studies import DemoFrame

_TUBULAR = "Tubular adenoma with low-grade dysplasia"
_STALKED = _TUBULAR, "Tubulovillous adenoma with low-grade dysplasia", "Inflammatory polyp"
_SESSILE = _TUBULAR, "Hyperplastic polyp", "Sessile serrated lesion"
_SEGMENTS = (
    (Segment.CAECUM, Segment.ASCENDING),
    (Segment.TRANSVERSE, Segment.HEPATIC_FLEXURE),
    (Segment.DESCENDING, Segment.SPLENIC_FLEXURE),
    (Segment.SIGMOID, Segment.RECTUM),
)
_SAMPLED, _SEEN, _AWAITED = "Sampled.", "Seen again, and not sampled.", "Histology is awaited."

# What happened to each site at each visit. The gaps leave something to link and to import.
_HISTORY = {
    (0, 0): _SAMPLED,
    (0, 1): _SEEN,
    (0, 2): _SAMPLED,
    (1, 0): _SAMPLED,
    (1, 1): _SEEN,
    (1, 2): _SEEN,
    (2, 1): _SAMPLED,
    (3, 2): _AWAITED,
}


def add_lesions(archive: Archive, patient: int) -> None:
    """Once the patient's frames are stored. A patient who has lesions is left as they are."""
    frames = [DemoFrame(patient, visit, site) for site, visit in _HISTORY]
    with archive.database.write() as connection:
        stored = {frame: found for frame in frames if (found := frame.stored(connection))}
        if lesions_of_studies(connection, {instance.exam_id for instance in stored.values()}):
            return
        first_of_site: dict[int, int] = {}
        for frame, instance in stored.items():
            shown = LesionFrame(instance.sop_instance_uid, region=frame.polyp_region())
            lesion = create_lesion(connection, instance.exam_id, _findings(frame), [shown])
            if (first := first_of_site.setdefault(frame.site, lesion.id)) != lesion.id:
                link(connection, lesion.id, first)


def _findings(frame: DemoFrame) -> Findings:
    event, turn = _HISTORY[frame.site, frame.visit], frame.patient + frame.site
    paris = _paris(frame.scene())
    findings = {
        "segment": _SEGMENTS[frame.site][turn % 2],
        "size": f"{4 + 3 * turn % 7} mm",
        "paris": paris,
        "specimen": "" if event == _SEEN else "ABCD"[frame.site],
        "note": f"Synthetic lesion. {event}",
    }
    if event == _SAMPLED:
        words = (_STALKED if paris is Paris.IP else _SESSILE)[turn % 3]
        findings["histology"] = categorise(words)
        findings["histology_text"] = f"{words} (synthetic)"
        findings["histology_source"] = "Synthetic, made up for the demo"
    return Findings.model_validate(findings)


def _paris(scene: synthetic.Scene) -> Paris:
    """From the rendered shape: a plaque's lobes spread from one point, and a stalk is slender."""
    first, *others = scene.solids
    if others and all(solid.start == first.start for solid in others):
        return Paris.IIA
    return Paris.IP if math.dist(first.start, first.end) > 2 * first.radius else Paris.IS
