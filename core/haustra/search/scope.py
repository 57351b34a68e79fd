"""Turning a search's scope and filters into the rows that it may return."""

import numpy as np
import sqlalchemy as sa

from haustra.catalog.study_datetime import UNDATED, earliest_datetime, latest_datetime
from haustra.errors import InvalidInputError
from haustra.index.rows import Standing, label_key
from haustra.index.table import Columns
from haustra.lesions import lesion_features
from haustra.scan.top_k import Candidates
from haustra.search.parameters import Group, Parameters, Quality, Scope
from haustra.search.query import Origin


def check_upload_scope(parameters: Parameters) -> None:
    if parameters.scope in (Scope.PRIOR, Scope.PATIENT, Scope.STUDY):
        raise InvalidInputError(
            f"scope={parameters.scope} needs a stored frame: a picture has no patient or date"
        )


def check_study_scope(parameters: Parameters) -> None:
    if parameters.scope is Scope.STUDY:
        raise InvalidInputError("scope=study needs a frame: an exam is not compared with itself")
    if parameters.region:
        raise InvalidInputError("region needs a frame or a picture, not a whole exam")


def lesion_frames(
    connection: sa.Connection, version_id: int, parameters: Parameters
) -> list[int] | None:
    """The feature ids that the lesion filters leave, or None if there is no such filter."""
    terms = parameters.model_dump(include={"segment", "paris", "histology"}, exclude_none=True)
    return lesion_features(connection, version_id, **terms) if terms else None


def candidates(
    columns: Columns,
    parameters: Parameters,
    origin: Origin | None,
    only: list[int] | None = None,
    patient: int | None = None,
) -> Candidates:
    """`only` is what `lesion_frames` gave, and `patient` is the one patient to keep to."""
    quality = parameters.quality or (Quality.ANY if parameters.seeks_copies else Quality.GOOD)
    least = Standing.GOOD if quality is Quality.GOOD else Standing.POOR
    allowed = columns["standing"] >= least.value

    # A face, a wristband or a room tells who the patient is.
    withheld = columns["outside_body"]
    own = origin.patient_key if origin else patient
    if own is not None:
        withheld = withheld & (columns["patient"] != own)
    allowed &= ~withheld

    if origin:
        everywhere = parameters.seeks_copies and origin.feature_id is not None
        scope = parameters.scope or (Scope.ALL if everywhere else Scope.PRIOR)
        if scope in (Scope.PRIOR, Scope.PATIENT):
            allowed &= columns["moment"] < origin.moment
        elif origin.feature_id is None:
            allowed &= columns["study"] != origin.study_id
        else:
            allowed &= columns["feature"] != origin.feature_id
        if scope is Scope.PATIENT:
            allowed &= columns["patient"] == origin.patient_key
        elif scope is Scope.OTHERS:
            allowed &= columns["patient"] != origin.patient_key
        elif scope is Scope.STUDY:
            allowed &= columns["study"] == origin.study_id

    if first := parameters.date_from:
        allowed &= columns["moment"] >= earliest_datetime(f"{first:%Y%m%d}", "")
        allowed &= columns["moment"] != UNDATED
    if last := parameters.date_to:
        allowed &= columns["moment"] <= latest_datetime(f"{last:%Y%m%d}", "")
    for name in "device", "procedure", "light":
        if label := getattr(parameters, name):
            allowed &= columns[name] == label_key(label)
    if patient is not None:
        allowed &= columns["patient"] == patient
    if only is not None:
        allowed &= np.isin(columns["feature"], only)

    return Candidates(allowed, columns["study"] if parameters.group is Group.STUDY else None)
