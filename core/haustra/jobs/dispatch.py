"""Waking a cluster's workers. The work itself is in the job queue, so a message may be lost."""

import logging
import ssl
import threading
import time
from typing import TYPE_CHECKING

from haustra.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

WAKE_TASK = "haustra.wake"
_PAUSE_SECONDS = 0.02
_OUTAGE_SECONDS = 2.0


def celery_app(settings: Settings) -> "Celery":
    from celery import Celery  # An embedded archive never pays for this import.
    from kombu.common import Broadcast

    assert settings.redis_url
    url = settings.redis_url.get_secret_value()
    app = Celery("haustra", broker=url)
    if url.startswith("rediss:"):
        # Left alone, Celery takes any certificate, where the cache's client checks it.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    queue = Broadcast(WAKE_TASK)
    # Undeclared, the exchange would pass for a direct one, and its messages would go nowhere.
    route = {"queue": WAKE_TASK, "exchange": WAKE_TASK, "declare": [queue.exchange]}
    app.conf.update(
        # A broadcast reaches every worker, and leaves nothing in Redis when none runs.
        task_queues=[queue],
        task_routes={WAKE_TASK: route},
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_timeout": 5,
            "socket_connect_timeout": 5,
            # Otherwise a worker hears only broadcasts with Celery's default routing key.
            "fanout_patterns": False,
        },
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


class Waker:
    """Sends wake-ups from a thread of its own, so that no caller ever waits on the broker."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wanted = threading.Event()
        self._started = threading.Lock()

    def wake(self) -> None:
        # An embedded worker watches the job queue closely, and needs no message.
        if self._settings.cluster and self._started.acquire(blocking=False):
            threading.Thread(target=self._send_forever, name="waker", daemon=True).start()
        self._wanted.set()

    def _send_forever(self) -> None:
        app = celery_app(self._settings)
        while self._wanted.wait():
            self._wanted.clear()
            try:
                app.send_task(WAKE_TASK)
                time.sleep(_PAUSE_SECONDS)
            except Exception as error:
                log.warning("Workers could not be woken, and will poll: %s", error)
                time.sleep(_OUTAGE_SECONDS)
