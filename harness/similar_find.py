"""A client of the private FIND class, written from the documented tags alone."""

import re

from pydicom import Dataset, uid

from harness import ROOT
from harness.listening import associate

SOP_CLASS = "2.25.7307999079044844114115397000628575407"
_PAGE = (ROOT / "docs/reference/queries.md").read_text()
_KEYS = {
    name: (int(element, 16), vr)
    for element, vr, name in re.findall(r"^\| `xx(\w\w)` \| (\w\w) \| `(\w+)`", _PAGE, re.M)
}


def with_keys(identifier, instance_uid, **parameters):
    """Add parameters that are spelt as the HTTP API spells them."""
    block = identifier.private_block(0x4855, "HAUSTRA", create=True)
    block.add_new(1, "UI", instance_uid)
    for name, value in parameters.items():
        element, vr = _KEYS[name]
        text = str(value)
        spelt = {
            "CS": text.upper().replace("-", "_"),
            "DA": text.replace("-", ""),
            "IS": text.replace(",", "\\"),
        }
        block.add_new(element, vr, spelt.get(vr, text))
    return identifier


def find_similar(port, instance_uid, ae="PACS", **parameters):
    """The answers and the final status, over Implicit VR."""
    client = associate(port, (SOP_CLASS, uid.ImplicitVRLittleEndian), ae=ae)
    identifier = with_keys(Dataset(), instance_uid, **parameters)
    *pending, (final, _) = client.send_c_find(identifier, SOP_CLASS)
    client.release()
    return [answer for _, answer in pending], final.Status
