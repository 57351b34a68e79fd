"""Projects. Each has a secret of its own, from which its pseudonyms and date shifts follow."""

import itertools
import re
import unicodedata
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.accounts import Principal, Role, account_named, researchers_accounts
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import projects
from haustra.errors import ForbiddenError, InvalidInputError, NotFoundError
from haustra.export.pseudonyms import Pseudonyms, new_secret

_NAME = re.compile(r"\w[\w .+-]{0,63}")


@dataclass(frozen=True)
class Project:
    id: int | None
    """None until its first export."""
    name: str
    owner: str
    """An account's key, or empty."""
    pseudonyms: Pseudonyms


def is_trusted(who: Actor) -> bool:
    """Whether someone may know who the patients are: an admin, or the command line's user."""
    return not isinstance(who, Principal) or who.role is Role.ADMIN


def open_to(who: Actor) -> sa.ColumnElement[bool]:
    if is_trusted(who):
        return sa.true()
    return (projects.c.owner == _account(who)) & (projects.c.owner != "")


def needs_review(connection: sa.Connection, who: Actor, project: Project) -> bool:
    """Whether a researcher asks for an export, or an admin asks for it on their behalf."""
    if not is_trusted(who):
        return True
    return project.owner != _account(who) and project.owner in researchers_accounts(connection)


def find(connection: sa.Connection, who: Actor, name: str) -> Project:
    """The project of that name, or one that is not saved yet. No name means the caller's own."""
    own = _own_name(connection, who)
    name = _folded(name) or own
    if row := connection.execute(sa.select(projects).filter_by(name=name)).first():
        if not connection.scalar(sa.select(projects.c.id).filter_by(id=row.id).where(open_to(who))):
            raise ForbiddenError(
                "A project of that name belongs to someone else, or to the command line. Choose "
                f"another name, or ask an admin to run `haustra project give NAME {who.name}`"
            )
        return _project(row)
    if name != own and not _NAME.fullmatch(name):
        raise InvalidInputError("A project's name is 1 to 64 letters, digits, spaces or . + - _")
    return Project(None, name, _account(who), Pseudonyms(new_secret()))


def by_id(connection: sa.Connection, project_id: int) -> Project:
    return _project(connection.execute(sa.select(projects).filter_by(id=project_id)).one())


def save(connection: sa.Connection, project: Project) -> int:
    """The project's id. Needs the catalogue lock."""
    if project.id is not None:
        return project.id
    row = {"name": project.name, "owner": project.owner, "secret": project.pseudonyms.secret.hex()}
    insert = projects.insert().values(created_at=Now()).returning(projects.c.id)
    return int(connection.execute(insert, row).scalar_one())


def list_projects(connection: sa.Connection, who: Actor) -> list[Project]:
    wanted = sa.select(projects).where(open_to(who)).order_by(projects.c.name)
    return [_project(row) for row in connection.execute(wanted)]


def give(database: Database, who: Actor, name: str, owner: str) -> None:
    """Hand a project, with its reviewed exports, to the user or token that is called `owner`."""
    with database.write(Lock.ACCOUNTS) as connection:
        if not (account := account_named(connection, owner)):
            raise NotFoundError("There is no user or token of that name, or it has expired")
        update = projects.update().filter_by(name=_folded(name))
        if not connection.execute(update.values(owner=account)).rowcount:
            raise NotFoundError("There is no such project")
        audit_log.record_in(connection, who, Action.CONFIGURE, detail=f"project {name} to {owner}")


def _project(row: sa.Row[*tuple[object, ...]]) -> Project:
    return Project(row.id, row.name, row.owner, Pseudonyms(bytes.fromhex(row.secret)))


def _account(who: Actor) -> str:
    return who.account if isinstance(who, Principal) else ""


def _own_name(connection: sa.Connection, who: Actor) -> str:
    """`~ria`, or `~ria~2` if that is the project of another account that was called ria."""
    first = f"~{who.name.casefold()}" if isinstance(who, Principal) else "~"
    of_others = sa.select(projects.c.name).where(projects.c.owner != _account(who))
    taken = set(connection.scalars(of_others))
    names = itertools.chain([first], (f"{first}~{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _folded(name: str) -> str:
    if not name.isprintable():
        raise InvalidInputError("A project's name holds no control characters")
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
