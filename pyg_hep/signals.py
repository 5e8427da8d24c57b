"""The signals that ask a program to stop."""

import signal
import threading
from typing import Any, Self

__all__ = ["QUEUE_SIGNALS", "STOP_SIGNALS", "StopRequest"]

QUEUE_SIGNALS = [signal.SIGTERM]
"""What a batch queue sends before a job's time is up. Scripts for Lightning ask for SIGUSR1."""
if hasattr(signal, "SIGUSR1"):  # Windows lacks it
    QUEUE_SIGNALS.append(signal.SIGUSR1)

STOP_SIGNALS = [*QUEUE_SIGNALS, signal.SIGINT]


class StopRequest:
    """Inside `with`, a stop signal is only noted, so that the work can end at a safe point.

    A second Ctrl-C exits at once. Python lets only the main thread catch signals.
    """

    def __init__(self) -> None:
        self.signal = 0
        """The number of the last signal, or 0 if none has come."""
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._earlier_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_exception: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and self.signal == signal.SIGINT:
            raise SystemExit(128 + number)
        self.signal = number
