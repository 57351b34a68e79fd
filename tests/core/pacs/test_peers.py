"""Registering a peer again, by hand or as Refusals suggests, keeps its patients' issuer."""

import shlex
from dataclasses import replace

from harness.in_process import put
from harness.records import ANNA, haustra, still
from haustra.pacs import refusal_log
from haustra.pacs.peers import Peer, Right, all_peers, remove_peer, save_peer
from haustra.pacs.refusal_log import Cause

TOWER = Peer("TOWER", "192.0.2.7", 104, frozenset({Right.STORE}), "NORTH", tls=True)


def suggestion(archive, ae_title, address, cause=Cause.UNKNOWN_CALLER, detail=""):
    refusal_log.clear(archive.database)
    refusal_log.record(archive.database, cause, ae_title, address, detail)
    return refusal_log.recent(archive.database)[0]


def follow(archive, refusal, *more, status=0):
    haustra(archive.settings, *shlex.split(refusal.command)[1:], *more, status=status)
    return all_peers(archive.database).get(refusal.ae_title)


def test_adding_a_known_peer_changes_only_what_is_given(archive):
    def add(*options):
        said = haustra(archive.settings, "peer", "add", "TOWER", *options)
        return all_peers(archive.database)["TOWER"], said

    save_peer(archive.database, TOWER)
    moved = replace(TOWER, host="192.0.2.8")
    assert add("--host", "192.0.2.8", "--allow", "store")[0] == moved
    bare, said = add("--issuer", "", "--no-tls", "--no-port")
    assert bare == replace(moved, issuer="", tls=False, port=None) and "was NORTH" in said
    assert "--host" in haustra(archive.settings, "peer", "add", "NEW", status=2)


def test_the_suggested_command_names_the_issuer(embedded):
    save_peer(embedded.database, TOWER)
    moved = suggestion(embedded, "TOWER", "192.0.2.9")
    assert follow(embedded, moved) == replace(TOWER, host="192.0.2.9")
    assert follow(embedded, suggestion(embedded, "SECOND", "192.0.2.10")).issuer == "NORTH"

    save_peer(embedded.database, replace(TOWER, ae_title="FAR", issuer="SOUTH"))
    assert follow(embedded, suggestion(embedded, "RENAMED", TOWER.host)).issuer == "SOUTH"
    unsure = suggestion(embedded, "THIRD", "192.0.2.11")
    assert "NORTH or SOUTH" in unsure.advice and follow(embedded, unsure, status=2) is None
    assert follow(embedded, unsure, "SOUTH").issuer == "SOUTH"


def test_a_removed_peers_issuer_is_known_from_its_patients(archive):
    save_peer(archive.database, TOWER)
    put(archive, still(ANNA, "a"), issuer="NORTH")
    remove_peer(archive.database, "TOWER")
    assert follow(archive, suggestion(archive, "TOWER", TOWER.host)).issuer == "NORTH"
