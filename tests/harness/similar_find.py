"""A client of the private FIND class, written from the documented tags alone."""

from pydicom import Dataset, uid
from pynetdicom import AE

SOP_CLASS = "2.25.7307999079044844114115397000628575407"
_KEYS = {
    "frame": (2, "IS"),
    "mode": (3, "CS"),
    "scope": (4, "CS"),
    "group": (5, "CS"),
    "k": (6, "IS"),
}


def find_similar(port, instance_uid, ae="PACS", **parameters):
    """The answers and the final status, over Implicit VR."""
    identifier = Dataset()
    block = identifier.private_block(0x4855, "HAUSTRA", create=True)
    block.add_new(1, "UI", instance_uid)
    for name, value in parameters.items():
        block.add_new(*_KEYS[name], str(value).upper())
    client = AE(ae)
    client.dimse_timeout = 120
    client.add_requested_context(SOP_CLASS, uid.ImplicitVRLittleEndian)
    association = client.associate("127.0.0.1", port)
    *pending, (final, _) = association.send_c_find(identifier, SOP_CLASS)
    association.release()
    return [answer for _, answer in pending], final.Status
