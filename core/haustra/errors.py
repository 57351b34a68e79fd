"""Domain errors. Each interface turns them into its own statuses in one place.

Messages reach logs, so they never hold a patient's name, ID or birth date.
"""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

Model = TypeVar("Model", bound=BaseModel)


class HaustraError(Exception):
    """A failure whose message tells the user the cause."""


class InvalidInputError(HaustraError):
    """A request, object or file that makes no sense as given."""


class TooLargeError(InvalidInputError):
    """Input past one of the documented limits."""


class UndecodableError(InvalidInputError):
    """Pixels that cannot be decoded."""


class StaleError(InvalidInputError):
    """What the caller saw has changed since, so its change was not made."""


class ForbiddenError(HaustraError):
    """The caller is known, but may not do this."""


class TooManyAttemptsError(HaustraError):
    """Passwords are not checked for now, after too many wrong ones."""

    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many wrong passwords. Try again in {(seconds + 59) // 60} min")
        self.seconds = seconds


class NotFoundError(HaustraError):
    """No such study, instance, frame, user or peer."""


class NotIndexedError(HaustraError):
    """The frame is stored, but has no features."""


class NotReadyError(HaustraError):
    """The export is still being made."""


class GoneError(HaustraError):
    """The export has been cancelled, withdrawn or removed, or has failed."""


class NotKeyFrameError(NotIndexedError):
    """A frame of a clip that will not be indexed, since a better one stands for it."""


class UnavailableError(HaustraError):
    """A part that the request needs is down; the same request may succeed later."""


class DamagedDatabaseError(UnavailableError):
    """An SQLite file that is corrupt, or no database."""


class ModelError(UnavailableError):
    """A network's weights cannot be loaded."""


def explain(error: ValidationError, depth: int = 1) -> str:
    """Each field and what is wrong with it, without the values that were given."""
    return "; ".join(
        ": ".join([*map(str, problem["loc"][:depth]), problem["msg"].removeprefix("Value error, ")])
        for problem in error.errors()
    )


def validated(model: type[Model], given: Mapping[str, object]) -> Model:
    """What a user gave, as a model. Raises InvalidInputError with all that is wrong."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None
