"""The signals that ask a program to stop."""

import signal

__all__ = ["QUEUE_SIGNALS", "STOP_SIGNALS"]

QUEUE_SIGNALS = signal.SIGTERM, *([signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else [])
"""What a batch queue sends before a job's time is up. Scripts for Lightning ask for SIGUSR1."""

STOP_SIGNALS = *QUEUE_SIGNALS, signal.SIGINT
