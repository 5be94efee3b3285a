"""The person or scheduler outside a run: a progress bar for them, and signals from them."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from mcjax.core.devices import Devices

QUIET_SECONDS = 2.0
Shown = bool | Callable[[str, int, int], Any] | None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `result` holds the draws so far, or None if there are none."""

    def __init__(self, result: Any) -> None:
        kept = "the draws so far are this exception's .result (at a prompt: sys.last_value.result)"
        super().__init__("stopped in warm-up, before any draws" if result is None else kept)
        self.result = result


class Progress:
    """While entered, Ctrl-C (and SIGTERM, if there is something to save) only asks the run to stop."""

    def __init__(self, progress: Shown, unit: str, saving: bool) -> None:
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self.callback = progress if callable(progress) else None
        delay = 0 if progress else QUIET_SECONDS if progress is None and watched else math.inf
        self.show_at, self.unit, self.saving = time.monotonic() + delay, unit, saving
        self.bar: Any = None
        self.handlers: dict[int, Any] = {}
        self.caught: int | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                self.handlers[signal.SIGINT] = signal.signal(signal.SIGINT, self._catch)
            if self.saving and signal.getsignal(signal.SIGTERM) not in (None, signal.SIG_IGN):
                self.handlers[signal.SIGTERM] = signal.signal(signal.SIGTERM, self._catch)
        return self

    def _catch(self, number: int, frame: Any) -> None:
        if number == self.caught == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.caught = number

    def stops(self, devices: Devices) -> bool:
        """Whether any host has been asked to stop."""
        if stop := any(devices.gather(self.caught is not None)):
            self.caught = self.caught or 0
        return stop

    def show(self, stage: str, done: int, total: int) -> None:
        if self.callback:
            self.callback(stage, done, total)
        elif self.bar is None and time.monotonic() >= self.show_at:
            from tqdm import tqdm

            self.bar = tqdm(desc=stage, total=total, initial=done, unit=f" {self.unit}", leave=False)
        if self.bar is not None:
            self.bar.desc, self.bar.total = stage, total
            self.bar.update(done - self.bar.n)

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        if self.caught == signal.SIGTERM:
            signal.raise_signal(signal.SIGTERM)
