"""A data set in DICOM JSON, as the XML of the Native DICOM Model (PS3.19 A.1)."""

import re
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from pydicom.datadict import keyword_for_tag

_NAMESPACE = "http://dicom.nema.org/PS3.19/models/NativeDICOM"
_NAME_PARTS = ("FamilyName", "GivenName", "MiddleName", "NamePrefix", "NameSuffix")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

Attributes = dict[str, dict[str, Any]]


def as_xml(attributes: Attributes) -> bytes:
    root = Element("NativeDicomModel", {"xmlns": _NAMESPACE, "xml:space": "preserve"})
    _add_attributes(root, attributes)
    text = _NOT_XML.sub("", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode()


def _add_attributes(parent: Element, attributes: Attributes) -> None:
    for tag, attribute in attributes.items():
        element = SubElement(parent, "DicomAttribute", _names(tag, attributes), vr=attribute["vr"])
        if "BulkDataURI" in attribute:
            SubElement(element, "BulkData", uri=attribute["BulkDataURI"])
        if "InlineBinary" in attribute:
            SubElement(element, "InlineBinary").text = attribute["InlineBinary"]
        for number, value in enumerate(attribute.get("Value", ()), 1):
            kind = {"SQ": "Item", "PN": "PersonName"}.get(attribute["vr"], "Value")
            child = SubElement(element, kind, number=str(number))
            if kind == "Item":
                _add_attributes(child, value)
            elif kind == "PersonName":
                _add_name(child, value or {})
            elif value is not None:
                child.text = str(value)


def _names(tag: str, attributes: Attributes) -> dict[str, str]:
    """A private element is named by its creator, and not by the block that it happens to be in."""
    if keyword := keyword_for_tag(int(tag, 16)):
        return {"tag": tag, "keyword": keyword}
    creator = attributes.get(f"{tag[:4]}00{tag[4:6]}", {}).get("Value")
    if int(tag[:4], 16) % 2 and creator:
        return {"tag": f"{tag[:4]}00{tag[6:]}", "privateCreator": str(creator[0])}
    return {"tag": tag}


def _add_name(parent: Element, groups: dict[str, str]) -> None:
    for kind, name in groups.items():
        group = SubElement(parent, kind)
        for part, text in zip(_NAME_PARTS, name.split("^"), strict=False):
            if text:
                SubElement(group, part).text = text
