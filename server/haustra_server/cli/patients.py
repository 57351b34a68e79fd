"""`haustra patient` and `haustra exam`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, command_line
from haustra.catalog import patient_ids, viewer_queries
from haustra.catalog.lookup import ExamEntry
from haustra.errors import InvalidInputError, NotFoundError, validated
from haustra.lifecycle import corrections, deletion, patient_details
from haustra.lifecycle.deletion import Deleted
from haustra.lifecycle.patient_details import Details, Person
from haustra.settings import Settings
from haustra_server.bootstrap import open_existing
from haustra_server.cli.tables import print_table, printable

Command = TypeVar("Command", bound=Callable[..., Any])

_KEY = click.IntRange(1, 1 << 62)
_identifier = click.argument("identifier", metavar="ID")
_key = click.option("--key", type=_KEY, help="The patient's key, if several have the ID.")
_study = click.argument("study_uid", metavar="STUDY_UID")
_owner = click.option("--key", type=_KEY, help="The patient's key, if several have the UID.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def _details(command: Command) -> Command:
    for option in (
        click.option("--sex", help="F, M or O."),
        click.option("--birth-date", help="The birth date, such as 1960-05-06."),
        click.option("--name", "patient_name", help="Family^Given, or 'Family, Given'."),
        click.option("--issuer", help="The issuer of the patient's ID."),
    ):
        command = option(command)
    return command


@click.group()
def patient() -> None:
    """Look up, correct, merge and delete patients."""


@patient.command()
@_identifier
@click.pass_obj
def show(settings: Settings, identifier: str) -> None:
    """List the patients who have or had this ID, and their exams."""
    archive = open_existing(settings)
    found = _people(archive, identifier)
    with archive.database.read() as connection:
        studies = [
            e for one in found for e in viewer_queries.studies_of_patient(connection, one.key)
        ]
    _print_people(archive, found)
    rows = [(e.patient_key, e.study_date, e.instances, e.study_instance_uid) for e in studies]
    print_table(["Key", "Date", "Objects", "Study Instance UID"], rows)


@patient.command()
@_identifier
@_key
@click.option("--id", "patient_id", help="The right ID.")
@_details
@click.pass_obj
def correct(settings: Settings, /, identifier: str, key: int | None, **given: str | None) -> None:
    """Correct a patient's details.

    Only the details that you give are changed. Stored files are not rewritten, but whoever
    retrieves them gets the corrected details.
    """
    if not (details := _checked(given)).model_fields_set:
        raise click.UsageError("Give at least one field")
    archive = open_existing(settings)
    person = _person(archive, identifier, key)
    corrections.correct_patient(archive.database, command_line(), person.key, details)
    click.echo("Corrected.")


@patient.command()
@_identifier
@_key
@click.option("--into", required=True, metavar="ID", help="The ID of the surviving record.")
@click.option("--into-key", type=_KEY, help="Their key, if several patients have that ID.")
@yes_option
@click.pass_obj
def merge(
    settings: Settings, identifier: str, key: int | None, into: str, into_key: int | None, yes: bool
) -> None:
    """Give all of a patient's exams to another."""
    archive = open_existing(settings)
    old, heir = _person(archive, identifier, key), _person(archive, into, into_key, "--into-key")
    _ask(archive, [old, heir], "Merge the first into the second?", yes)
    corrections.merge_patients(
        archive.database, command_line(), old.key, heir.key, old.revision, heir.revision
    )
    click.echo("Merged.")


@patient.command("delete")
@_identifier
@_key
@yes_option
@click.pass_obj
def delete_patient(settings: Settings, identifier: str, key: int | None, yes: bool) -> None:
    """Delete a patient and all their data, permanently."""
    archive = open_existing(settings)
    person = _person(archive, identifier, key)
    _ask(archive, [person], "Delete this patient for good?", yes)
    agreed = None if yes else person.objects
    echo_deleted(
        deletion.delete_patient(archive, command_line(), person.key, agreed, person.revision)
    )


@click.group()
def exam() -> None:
    """Move and delete exams."""


@exam.command()
@_study
@_owner
@click.option("--to", required=True, metavar="ID", help="The ID of the right patient.")
@click.option("--to-key", type=_KEY, help="Their key, if several patients have that ID.")
@click.option("--new", is_flag=True, help="Create that patient, with the details given.")
@_details
@yes_option
@click.pass_obj
def move(
    settings: Settings,
    /,
    study_uid: str,
    key: int | None,
    to: str,
    to_key: int | None,
    new: bool,
    yes: bool,
    **given: str | None,
) -> None:
    """File an exam under another patient."""
    if not new and any(given.values()):
        raise click.UsageError("Give a patient's details only together with --new")
    archive = open_existing(settings)
    found, owner = _study_and_owner(archive, study_uid, key)
    heir = _checked(given | {"patient_id": to}) if new else _person(archive, to, to_key, "--to-key")
    known = [heir] if isinstance(heir, Person) else []
    target = "the second" if known else "a new patient"
    _ask(archive, [owner, *known], f"Move the exam from the first to {target}?", yes)
    if isinstance(heir, Person):
        corrections.move_study(archive.database, command_line(), found.id, heir.key, heir.revision)
    else:
        corrections.move_study(archive.database, command_line(), found.id, heir)
    click.echo("Moved.")


@exam.command("delete")
@_study
@_owner
@yes_option
@click.pass_obj
def delete_exam(settings: Settings, study_uid: str, key: int | None, yes: bool) -> None:
    """Delete an exam, permanently."""
    archive = open_existing(settings)
    found, owner = _study_and_owner(archive, study_uid, key)
    with archive.database.read() as connection:
        count = patient_details.count_objects(connection, owner.key, found.study_instance_uid)
    day = printable(found.study_date or "no date")
    _ask(archive, [owner], f"Delete their exam of {day}, with {count} objects, for good?", yes)
    echo_deleted(deletion.delete_study(archive, command_line(), found.id, None if yes else count))


def echo_deleted(deleted: Deleted) -> None:
    click.echo(f"Deleted {deleted.objects:,} objects.")
    if not deleted.cleared:
        click.echo("Some traces are left on disk. The running server erases them within minutes.")


def _checked(given: dict[str, str | None]) -> Details:
    return validated(Details, {k: v for k, v in given.items() if v is not None})


def _people(archive: Archive, identifier: str) -> list[Person]:
    with archive.database.read() as connection:
        if found := patient_details.people_with(connection, printable(identifier)):
            return found
    raise NotFoundError("No patient has this ID, and none on file had it")


def _person(archive: Archive, identifier: str, key: int | None, option: str = "--key") -> Person:
    """The one patient who has exactly this ID, or whom the key chooses. Never a guess."""
    if key:
        with archive.database.read() as connection:
            person = patient_details.find_person(connection, key)
            known = patient_ids.fitting(connection, printable(identifier).strip())
        if key not in {one.patient_key for one in known}:
            raise InvalidInputError(f"The patient with the key {key} has another ID")
        return person
    found = _people(archive, identifier)
    if len(found) == 1 and found[0].patient_id == identifier.strip():
        return found[0]
    _print_people(archive, found)
    if len(found) > 1:
        raise InvalidInputError(f"Several patients have or had this ID. Choose one with {option}")
    raise InvalidInputError(
        f"No patient has exactly this ID. If you mean the one above, give their ID or {option}"
    )


def _study_and_owner(archive: Archive, study_uid: str, key: int | None) -> tuple[ExamEntry, Person]:
    uid = printable(study_uid).strip()
    with archive.database.read() as connection:
        named = viewer_queries.linked_studies(connection, "", uid) if uid else []
        found = [one for one in named if key in (None, one.patient_key)]
        owners = [patient_details.find_person(connection, one.patient_key) for one in found]
    if not found:
        raise NotFoundError("There is no such exam")
    if len(found) > 1:
        _print_people(archive, owners)
        raise InvalidInputError("Several patients have an exam with this UID. Choose with --key")
    return found[0], owners[0]


def _ask(archive: Archive, persons: Sequence[Person], question: str, yes: bool) -> None:
    if not yes:
        _print_people(archive, persons)
        click.confirm(question, abort=True)


def _print_people(archive: Archive, persons: Sequence[Person]) -> None:
    with archive.database.read() as connection:
        uids = [
            uid for one in persons for uid in patient_details.study_uids_of(connection, one.key)
        ]
    audit_log.record(archive.database, command_line(), Action.LIST, uids, "patients")
    rows = [(p.key, *p.details().values(), p.exams, p.objects) for p in persons]
    print_table(["Key", "ID", "Issuer", "Name", "Born", "Sex", "Exams", "Objects"], rows)
