"""Turns every way of stopping a run into one request, which the training loop polls.

New joblib workers import this file first, so it must stay free of slow imports.
"""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# SIGHUP comes when a terminal closes. Windows has none, and under nohup it must stay ignored.
HANG_UP = [
    s for s in signal.Signals if s.name == "SIGHUP" and signal.getsignal(s) != signal.SIG_IGN
]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *HANG_UP)
POLL_SECONDS = 0.5


def ignore_stop_signals() -> None:
    """For a joblib worker between jobs. If one dies, joblib kills the others mid-checkpoint."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class StopRequest:
    """TorchRL's own gives up its checkpoint at a second signal, and Slurm sends SIGTERM twice."""

    def __init__(self, asked: Callable[[], bool]) -> None:
        self.received: set[int] = set()
        self._asked, self._next_poll = asked, 0.0

    def __call__(self) -> signal.Signals | None:
        """The signal to exit with, once the run should checkpoint and stop."""
        if self.received:
            return next((s for s in STOP_SIGNALS if s in self.received), signal.SIGTERM)
        if time.monotonic() >= self._next_poll:  # Asking may read a network file system.
            if self._asked():
                return signal.SIGTERM
            self._next_poll = time.monotonic() + POLL_SECONDS
        return None

    def note(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self.received.add(number)


@contextmanager
def stop_when(
    asked: Callable[[], bool] = lambda: False, *extra: signal.Signals
) -> Iterator[StopRequest]:
    """Requests a stop once `asked()` holds, or a stop signal or an `extra` signal has come."""
    request = StopRequest(asked)
    before = {number: signal.signal(number, request.note) for number in (*STOP_SIGNALS, *extra)}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
