"""docs/reference/dicom.md, against what the listener offers."""

import re

import pytest
from pydicom import uid
from pynetdicom import ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, build_role
from pynetdicom import sop_class as sop_classes
from pynetdicom.pdu_primitives import SOPClassExtendedNegotiation

from harness import ROOT, similar_find
from harness.listening import associate, listening
from haustra.settings import Settings
from haustra_dicom.encoding import part10, validation
from haustra_server.dimse import association, contexts, listener
from haustra_server.dimse.protocol import acse, messages, pdu_stream

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/reference/dicom.md").read_text()
IMPLICIT, STILL = uid.ImplicitVRLittleEndian, uid.VLEndoscopicImageStorage
COMMITMENT = "1.2.840.10008.1.20.1"
UNITS = {"": 1, "s": 1, "hours": 3600, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("conformance"), storage_commitment=True) as archive:
        yield archive.settings.dicom_port


def rows(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "\n".join(line for line in section.splitlines() if line.startswith("|"))


def standard(kind):
    named = *vars(uid).values(), *vars(sop_classes).values(), *map(uid.UID, ALL_TRANSFER_SYNTAXES)
    known = {each for each in named if isinstance(each, uid.UID)} | contexts.STORAGE_CLASSES
    return [uid.UID(each) for each in known if each.type == kind]


def accepted(port, pairs):
    found = []
    for start in range(0, len(pairs), 128):
        asked = associate(port, *pairs[start : start + 128])
        found += [(c.abstract_syntax, c.transfer_syntax[0]) for c in asked.accepted_contexts]
        asked.release()
    return found


def test_the_services_are_those_that_are_listed(port):
    storage = {context.abstract_syntax for context in AllStoragePresentationContexts}
    classes = {*standard("SOP Class"), *storage, similar_find.SOP_CLASS}
    offered = {each for each, _ in accepted(port, [(each, IMPLICIT) for each in sorted(classes)])}
    listed = set(re.findall(r"`([\d.]+)`", rows("Services")))
    assert listed <= offered
    assert storage <= offered - listed
    assert all(each in storage or "Storage" in each.name for each in offered - listed)
    assert f"| {len(offered - listed)} classes" in PAGE


def test_storage_commitment_is_off_by_default(tmp_path):
    with listening(tmp_path) as archive:
        assert not accepted(archive.settings.dicom_port, [(COMMITMENT, IMPLICIT)])


def test_the_transfer_syntaxes_are_those_that_are_listed(port):
    named = re.findall(r"`([\d.]+)`", rows("Transfer syntaxes"))
    listed = [f"1.2.840.10008.1.2.4{each}" if each[0] == "." else each for each in named]
    syntaxes = {*standard("Transfer Syntax"), *listed}
    for sop_class, expected in (STILL, listed), (similar_find.SOP_CLASS, listed[:3]):
        offered = accepted(port, [(sop_class, each) for each in syntaxes])
        assert {syntax for _, syntax in offered} == set(expected)


def test_what_is_negotiated_is_as_described(port):
    move, relational = "1.2.840.10008.5.1.4.1.2.2.2", SOPClassExtendedNegotiation()
    relational.sop_class_uid, relational.service_class_application_information = move, b"\1\1"
    items = [relational, build_role(STILL, scp_role=True)]
    asked = associate(port, (move, IMPLICIT), (STILL, IMPLICIT), ext_neg=items)
    reply, roles = asked.acceptor, [(c.as_scu, c.as_scp) for c in asked.accepted_contexts]
    asked.release()
    assert (reply.sop_class_extended, roles) == ({move: b"\1\0"}, [(True, False), (False, True)])
    assert f"`{reply.implementation_class_uid}`" in PAGE
    assert reply.implementation_version_name.startswith("HAUSTRA_")
    assert reply.maximum_length == pdu_stream.MAX_PDU_BYTES


def test_the_limits_are_those_that_are_listed():
    values = re.findall(r"\| ([\d,]+) ?(\w*) \|", rows("Limits"))
    assert [int(number.replace(",", "")) * UNITS[unit] for number, unit in values] == [
        listener.MAX_ASSOCIATIONS,
        listener.MAX_QUERYING,
        listener.MAX_OPENING,
        pdu_stream.STALL_SECONDS,
        association.IDLE_SECONDS,
        messages.ANSWER_SECONDS,
        pdu_stream.MAX_PDU_BYTES,
        acse.MAX_REQUEST_BYTES,
        messages.MAX_COMMAND_BYTES,
        messages.MAX_QUERY_BYTES,
        validation.MAX_QUERY_ELEMENTS,
        Settings.model_fields["max_object_bytes"].default,
        part10.MAX_INFLATED,
        validation.MAX_ELEMENTS,
        validation.MAX_FRAGMENTS,
        validation.MAX_DEPTH,
    ]
