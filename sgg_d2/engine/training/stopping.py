"""Ctrl-C and SIGTERM, held back until the weights are in a state that can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from ...errors import Terminated

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopSignals:
    """Inside a `with` block, a stop is raised as a `KeyboardInterrupt` only while `allowed`."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_allowed = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            wanted = [number for number in STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
            self._earlier = {number: signal.signal(number, self._receive) for number in wanted}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        self._is_allowed = True
        try:
            self.raise_if_received()
            yield
        finally:
            self._is_allowed = False

    def hold(self, *_: Any) -> None:
        """End the `allowed` stretch early."""
        self._is_allowed = False

    def raise_if_received(self) -> None:
        if self.received is not None:
            self._is_allowed = False
            raise Terminated if self.received == signal.SIGTERM else KeyboardInterrupt

    def _receive(self, number: int, _: Any) -> None:
        self.received = self.received or number
        if self._is_allowed:
            self.raise_if_received()
