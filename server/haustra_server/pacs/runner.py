"""Working the errands, in threads of the listener's process."""

import logging
import pkgutil
import threading
import time

from haustra.archive import Archive
from haustra.errors import HaustraError, UnavailableError
from haustra.logs import log_failure
from haustra.pacs import outbox
from haustra.pacs.outbox import Claim, Errand, Kind, State

log = logging.getLogger(__name__)

# Each returns what came of it. They are imported on first use, to keep the listener's start quick.
_WORK = {
    Kind.PRIORS: "pacs.priors:fetch_priors",
    Kind.DEPTH_MAP: "pacs.sending:send_depth_map",
    Kind.CONFIRMED_PRIORS: "pacs.sending:send_confirmed_priors",
    Kind.COMMITMENT: "dimse.commitment_service:send_report",
}
_LOOK_SECONDS = 0.5
_SWEEP_SECONDS = 3600


class Runner:
    """One errand at a time for each kind and peer, so that a slow peer holds up no other."""

    def __init__(self, archive: Archive, only: int | None = None) -> None:
        self._archive, self._only = archive, only
        self._lanes: dict[tuple[str, str], Claim] = {}
        self._changed = threading.Event()
        self._stopped = False
        self._renewed_at = self._swept_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="errands", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        """Errands in hand are not waited for. They are due again when their leases end."""
        self._stopped = True
        self._changed.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped:
            try:
                self._look()
            except Exception as error:
                log_failure(log, "Errands could not be looked at", error)
                self._changed.wait(10 * _LOOK_SECONDS)
            self._changed.wait(_LOOK_SECONDS)
            self._changed.clear()

    def _look(self) -> None:
        database, lease = self._archive.database, self._archive.settings.lease_seconds
        if (now := time.monotonic()) > self._renewed_at + lease / 3:
            self._renewed_at = now
            for held in self._lanes.copy().values():
                outbox.renew(database, held, lease)
        if now > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            outbox.sweep(database)
        if claim := outbox.claim(database, self._lanes.copy(), lease, self._only):
            self._lanes[claim.lane] = claim
            threading.Thread(target=self._in_lane, args=[claim], name="errand", daemon=True).start()
            self._changed.set()

    def _in_lane(self, claim: Claim) -> None:
        try:
            attempt(self._archive, claim)
        except Exception as error:
            log_failure(log, f"The end of errand {claim.errand.id} could not be recorded", error)
        finally:
            del self._lanes[claim.lane]
            self._changed.set()


def attempt(archive: Archive, claim: Claim) -> None:
    """Work an errand once, and record how it went."""
    errand, database = claim.errand, archive.database
    try:
        work = pkgutil.resolve_name(f"haustra_server.{_WORK[errand.kind]}")
        remark = work(archive, claim)
    except Exception as error:
        log_failure(log, f"Errand {errand.id} ({errand.kind}, {errand.peer}) failed", error)
        if isinstance(error, UnavailableError | OSError):
            outbox.postpone(database, claim, str(error))
        else:
            unforeseen = "An internal error; the server's log has more"
            reason = str(error) if isinstance(error, HaustraError) else unforeseen
            outbox.end(database, claim, State.FAILED, reason)
    else:
        outbox.end(database, claim, State.DONE, remark)


def see_through(archive: Archive, errand_id: int) -> Errand:
    """Return once an errand has been tried, by this process if no server gets to it first."""
    with Runner(archive, only=errand_id):
        while True:
            with archive.database.read() as connection:
                errand = outbox.find(connection, errand_id)
            if errand.state is not State.WAITING or errand.remark:
                return errand
            time.sleep(_LOOK_SECONDS / 5)
