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

    It yields the signals that come. The loop's own handler would give up its checkpoint at a
    second one, and Slurm sends SIGTERM twice, so here only a second Ctrl-C does that.
    """
    from torchrl.checkpoint import StopOnSignal

    received: set[int] = set()
    loop: StopOnSignal | None = None
    done = threading.Event()

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.add(number)
        relay(number, frame)

    def relay(_number: int, _frame: object) -> None:
        nonlocal loop
        if isinstance(handler := signal.getsignal(signal.SIGTERM), StopOnSignal):
            loop = handler
            for number in STOP_SIGNALS:
                signal.signal(number, note)
        if loop and (received or asked()) and not loop.requested:
            loop(signal.SIGINT if signal.SIGINT in received else signal.SIGTERM, None)

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            if loop is None or asked():
                signal.raise_signal(signal.SIGURG)  # Only the main thread may set handlers.

    # SIGURG is otherwise unused, and harmless if it outlives its handler.
    handlers = dict.fromkeys((*STOP_SIGNALS, *extra), note) | {signal.SIGURG: relay}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield received
    finally:
        done.set()
        for number, handler in before.items():
            signal.signal(number, handler)
