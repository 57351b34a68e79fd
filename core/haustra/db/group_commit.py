"""Writes that arrive while a transaction commits share the next one, and so its sync to disk."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import sqlalchemy as sa

from haustra.db.driver_errors import explained

Result = TypeVar("Result")
_Write = tuple[Callable[[sa.Connection], Any], Future[Any]]


class GroupCommit:
    def __init__(self, begin: Callable[[], AbstractContextManager[sa.Connection]]) -> None:
        self._begin = begin
        self._waiting: list[_Write] = []
        self._busy = False
        self._changed = threading.Condition()

    @explained()
    def write(self, work: Callable[[sa.Connection], Result]) -> Result:
        """Return once `work` has been committed. It may run in another caller's thread.

        If it raises, its own changes are undone and no other's.
        """
        mine: Future[Result] = Future()
        with self._changed:
            self._waiting.append((work, mine))
            self._changed.wait_for(lambda: mine.done() or not self._busy)
            if mine.done():
                return mine.result()
            self._busy = True
        try:
            self._commit()
        finally:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
        return mine.result()

    def _commit(self) -> None:
        """The group forms once the lock is had or refused, so that nobody waits for it twice."""
        group: list[_Write] = []
        try:
            with self._begin() as connection:
                group = self._take_waiting()
                if len(group) == 1:
                    results = [group[0][0](connection)]
                else:
                    results = [_apart(connection, *write) for write in group]
        except BaseException as error:
            for _, future in group or self._take_waiting():
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(group, results, strict=True):
            if not future.done():
                future.set_result(result)

    def _take_waiting(self) -> list[_Write]:
        with self._changed:
            group, self._waiting = self._waiting, []
        return group


def _apart(
    connection: sa.Connection, work: Callable[[sa.Connection], Any], future: Future[Any]
) -> Any:
    # `begin_nested` would compile a statement for each one. The commit releases them all.
    connection.exec_driver_sql("SAVEPOINT write")
    try:
        return work(connection)
    except Exception as error:
        if connection.invalidated or isinstance(error, sa.exc.OperationalError):
            raise  # The transaction may be gone, and the others' work with it.
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT write")
        future.set_exception(error)
