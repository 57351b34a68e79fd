"""Matching a patient ID that a person typed, or that a spreadsheet holds.

An ID fits every patient who has it or had it, under any issuer, and in any spelling with the same
`fold_id`. Searches and opt-outs take all who fit. Where one patient is wanted, `closest` narrows
them down, and the caller asks if several are left. An ID in a DICOM object or query is not typed,
and is matched exactly.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.batching import batches
from haustra.catalog.patient_identity import fold_id
from haustra.db.schema import audit_patients, former_ids, patients

MAX_LENGTH = 256

_AT_ONCE = 5000
_COLUMNS = "identifier", "issuer", "folded_identifier", "folded_issuer"

KNOWN_IDS = sa.union_all(
    sa.select(patients.c.id.label("patient_id"), *patients.c[_COLUMNS]),
    sa.select(former_ids.c.patient_id, *former_ids.c[_COLUMNS]),
).subquery("known_ids")
"""Each patient's ID, and those that they had before a merge or a correction."""


@dataclass(frozen=True)
class KnownId:
    patient_key: int
    identifier: str
    issuer: str


def fits(typed: str) -> sa.ColumnElement[bool]:
    """A condition on `KNOWN_IDS`. Zeros or marks alone fit only themselves, not every blank ID."""
    if folded := fold_id(typed):
        return KNOWN_IDS.c.folded_identifier == folded
    return KNOWN_IDS.c.identifier == typed


def fitting(connection: sa.Connection, typed: str) -> list[KnownId]:
    wanted = sa.select(*KNOWN_IDS.c["patient_id", "identifier", "issuer"]).where(fits(typed))
    return [
        KnownId(row.patient_id, row.identifier, row.issuer) for row in connection.execute(wanted)
    ]


def fitting_each(
    connection: sa.Connection, typed: Iterable[str]
) -> defaultdict[str, list[KnownId]]:
    """As `fitting` for many IDs, by their `fold_id`. Zeros or marks alone are passed over."""
    found = defaultdict(list)
    for some in batches(sorted(set(map(fold_id, typed)) - {""}), _AT_ONCE):
        wanted = sa.select(KNOWN_IDS).where(KNOWN_IDS.c.folded_identifier.in_(some))
        for row in connection.execute(wanted):
            found[row.folded_identifier].append(KnownId(row.patient_id, row.identifier, row.issuer))
    return found


def closest(typed: str, spellings: Collection[str]) -> set[str]:
    """Of the spellings on file that fit what was typed, those that it may mean.

    One that is exactly as typed stands alone. But a number without leading zeros may have lost
    them, so `417` does not choose between `417` and `00417`.
    """
    if typed not in spellings:
        return set(spellings)
    if typed.isdecimal() and not typed.startswith("0"):
        return {one for one in spellings if one.lstrip("0") == typed}
    return {typed}


def meant(typed: str, known: Collection[KnownId]) -> list[KnownId]:
    """`closest`, for IDs that fit."""
    spellings = closest(typed, {one.identifier for one in known})
    return [one for one in known if one.identifier in spellings]


def hand_over(connection: sa.Connection, patient_key: int, heir_key: int, *, with_id: bool) -> None:
    """Let a patient's earlier IDs lead to `heir_key`, and `with_id`, their present one too."""
    connection.execute(
        former_ids.update().filter_by(patient_id=patient_key).values(patient_id=heir_key)
    )
    connection.execute(
        audit_patients.update().filter_by(patient_key=patient_key).values(patient_key=heir_key)
    )
    if with_id:
        present = sa.select(*patients.c[_COLUMNS]).where(patients.c.id == patient_key)
        row = connection.execute(present).mappings().one()
        connection.execute(former_ids.insert(), {**row, "patient_id": heir_key})
