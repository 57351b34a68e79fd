"""Make this release's archive: `python -m tests.releases.make`. Never remake a released one.

It holds a data folder of rendered frames, a backup of it, and the facts that a test asks for.
"""

import json
import os
import tarfile
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

from harness.in_process import estimator, indexed, put
from harness.lesions import lesion, read, write
from harness.listening import register
from harness.objects import rendered
from harness.records import ANNA, BRUNO, all_rows, entry, rejection_note, still
from harness.releases import FOLDER
from harness.web import PASSWORD, TESTER, add_user
from haustra import accounts, lesions
from haustra.accounts import Role
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import FrameKey
from haustra.export import opt_outs
from haustra.jobs import feature_versions
from haustra.lesions import verdicts
from haustra.lifecycle import corrections
from haustra.search.engine import search
from haustra.search.parameters import Parameters
from haustra.settings import Settings
from haustra_server.backup.taking import take_backup
from haustra_server.bootstrap import open_archive
from haustra_workers.indexing.pipeline import fingerprint


def furnish(archive):
    before = still(ANNA | {"PatientID": "TMP-7"}, "before", site=rendered(0), date="20220301")
    now, blurred = still(ANNA, "now", site=rendered(0, visit=1)), still(ANNA, "now", 2, site=1)
    other = still(BRUNO, "other", site=2, date="20230601")
    feature_versions.bind(
        archive.database, read(archive, feature_versions.serving), fingerprint(estimator())
    )
    indexed(archive, before, now, blurred, other)
    corrections.merge_patients(archive.database, TESTER, 1, 2)
    put(archive, rejection_note(blurred))

    first = lesion(archive, entry(archive, before), histology_text="Tubular adenoma", size="6 mm")
    second = lesion(archive, entry(archive, now), note="At the old site")
    write(archive, lesions.link, first.id, second.id)
    pair = [entry(archive, one).id for one in (before, now)]
    write(archive, verdicts.record, *map(FrameKey, pair), verdicts.Judgement.SAME_LESION, "doctor")
    add_user(archive)
    add_user(archive, "admin", Role.ADMIN)
    _, token = accounts.create_api_token(archive.database, TESTER, "script", Role.ADMIN, None)
    register(archive, "PACS")
    opt_outs.add(archive.database, TESTER, [opt_outs.PatientId(BRUNO["PatientID"])])
    best = search(archive, FrameRef(now.SOPInstanceUID), Parameters())[0]
    assert best.sop_instance_uid == before.SOPInstanceUID
    return {
        "password": PASSWORD,
        "token": token,
        "query": now.SOPInstanceUID,
        "prior": before.SOPInstanceUID,
        "patient_id": ANNA["PatientID"],
        "pair": pair,
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    os.umask(0o077)
    target = FOLDER / f"{version('haustra')}.tar.xz"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        archive = open_archive(Settings(data=Path("data"), index_dir=Path("index")))
        facts = furnish(archive)
        take_backup(archive, TESTER, Path("backup"))
        facts["rows"] = {name: len(rows) for name, rows in all_rows(archive).items() if rows}
        archive.database.engine.dispose()
        Path("facts.json").write_text(json.dumps(facts, indent=2))
        with tarfile.open(target, "w:xz") as bundle:
            for name in "facts.json", "data", "backup":
                bundle.add(name, filter=anonymous)
    print(f"{target.name}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
