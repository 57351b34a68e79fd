"""Limits on guessing passwords, counted in the database so that all processes share them.

A browser from which the user has logged in before is counted on its own. So nobody else's guesses
lock them out, even at the same address (OWASP's "device cookies").
"""

import ipaddress
import math
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import login_attempts as attempts
from haustra.errors import TooManyAttemptsError

WINDOW_SECONDS = 15 * 60
FOR_ACCOUNT_AT_ADDRESS = 10
FOR_ACCOUNT = 30
FOR_ADDRESS = 50


@dataclass(frozen=True)
class Attempt:
    account: str
    address: str

    def begin(self, database: Database) -> None:
        """Count it as wrong before the password is checked, so that parallel guesses count too."""
        account, address = attempts.c.account == self.account, attempts.c.address == self.address
        limits = (
            (account & address, FOR_ACCOUNT_AT_ADDRESS),
            (account, FOR_ACCOUNT),
            (address, FOR_ADDRESS),
        )
        with database.write(Lock.ACCOUNTS) as connection:
            connection.execute(attempts.delete().where(attempts.c.at <= Now() - WINDOW_SECONDS))
            ages = sa.select(Now() - attempts.c.at).order_by(attempts.c.at.desc()).limit(1)
            found = [connection.scalar(ages.where(kind).offset(most - 1)) for kind, most in limits]
            if reached := [age for age in found if age is not None]:
                raise TooManyAttemptsError(max(1, math.ceil(WINDOW_SECONDS - min(reached))))
            connection.execute(attempts.insert().values(at=Now()), vars(self))

    def succeed(self, database: Database) -> None:
        with database.write() as connection:
            connection.execute(attempts.delete().filter_by(**vars(self)))


def network(address: str) -> str:
    """An IPv6 client can pick any address of its /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
