"""Long work on many items: in batches, in threads, and with transactions in turns."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_THREADS = 8
_AHEAD = 256


def batches(items: Sequence[T], size: int) -> list[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    return [[*items[start : start + size]] for start in range(0, len(items), size)]


def failing(passes: Callable[[T], bool], items: Iterable[T]) -> list[T]:
    """The items that do not pass. Few are queued at a time, so an error or Ctrl-C ends it soon."""
    with ThreadPoolExecutor(_THREADS) as pool:
        started = ((item, pool.submit(passes, item)) for item in items)
        try:
            return [item for item, passed in _delayed(started) if not passed.result()]
        finally:
            pool.shutdown(cancel_futures=True)


def in_turns(items: Iterable[T]) -> Iterator[T]:
    """Rest as long as the last item took. SQLite's writers do not queue, so intake needs gaps."""
    took = 0.0
    for item in items:
        time.sleep(took)
        began = time.monotonic()
        yield item
        took = time.monotonic() - began


def _delayed(started: Iterable[tuple[T, Future[bool]]]) -> Iterator[tuple[T, Future[bool]]]:
    queue: deque[tuple[T, Future[bool]]] = deque()
    for one in started:
        queue.append(one)
        if len(queue) > _AHEAD:
            yield queue.popleft()
    yield from queue
