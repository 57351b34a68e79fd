"""The demo's lesions."""

from harness.in_process import put
from harness.lesions import read, write
from haustra import lesions, pathology
from haustra.lesions import Findings
from haustra_server.demo import studies
from haustra_server.demo.lesions import add_lesions


def test_the_demo_is_marked_as_synthetic_and_is_made_once(archive, monkeypatch):
    monkeypatch.setattr(studies, "_SIDE", 64)
    for frame in read(archive, studies.missing_frames, 1):
        put(archive, frame.file())
    assert read(archive, studies.missing_frames, 1) == []
    add_lesions(archive, 0)

    made = read(archive, lesions.list_lesions, limit=100)
    assert all("Synthetic" in one.note and one.frames[0].region for one in made)
    sampled = [one for one in made if one.histology]
    assert {one.histology for one in sampled} == {"adenoma", "inflammatory"}
    assert all(
        "synthetic" in x.histology_text and "Synthetic" in x.histology_source for x in sampled
    )
    assert any(one.earlier and not one.histology for one in made)
    awaited = b"Accession,Jar,Histology\nD001-3,D,Tubular adenoma"
    assert pathology.preview(archive, awaited).counts == {"record": 1}

    write(archive, lesions.delete_lesion, made[0].id)
    write(archive, lesions.update_lesion, made[1].id, Findings(note="Mine"))
    edited = read(archive, lesions.list_lesions, limit=100)
    add_lesions(archive, 0)
    assert read(archive, lesions.list_lesions, limit=100) == edited
