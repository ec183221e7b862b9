"""Turns every way of stopping a sweep's job into the training loop's own stop request.

New joblib workers import this file first, so it must stay free of slow imports.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

__all__: list[str] = []

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
POLL_SECONDS = 0.5


def ignore_stop_signals() -> None:
    """For a joblib worker between jobs. If one dies, joblib kills the others mid-checkpoint."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def stop_when(asked: Callable[[], bool], *extra: signal.Signals) -> Iterator[set[int]]:
    """Has the loop checkpoint and exit once `asked()` holds or a signal has come.

    It yields the signals that come. The loop itself takes SIGINT and SIGTERM while it runs.
    """
    from torchrl.checkpoint import StopOnSignal

    received: set[int] = set()
    done = threading.Event()

    def note(number: int, _frame: object) -> None:
        received.add(number)

    def request_stop(_number: int, _frame: object) -> None:
        loop = signal.getsignal(signal.SIGTERM)
        if isinstance(loop, StopOnSignal):
            # The loop gives up its checkpoint at a second signal, and one stop can come two ways.
            for number in STOP_SIGNALS:
                signal.signal(number, note)
            if not loop.requested:
                loop(signal.SIGTERM, None)

    def watch() -> None:
        # Again and again, since the loop may not have begun. Only the main thread sets handlers.
        while not done.wait(POLL_SECONDS):
            if received or asked():
                signal.raise_signal(signal.SIGURG)

    # SIGURG is otherwise unused, and harmless if it outlives its handler.
    handlers = dict.fromkeys((*STOP_SIGNALS, *extra), note) | {signal.SIGURG: request_stop}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield received
    finally:
        done.set()
        for number, handler in before.items():
            signal.signal(number, handler)
