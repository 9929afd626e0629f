"""Shows what a library warns of, or logs, as one plain note on standard error."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pdn.base.progress import note
from pdn.base.text import printable


class _Notes(logging.Handler):
    """Prints each different message once, without a library's source line or traceback."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, message: object, *origin: object, **stream: object) -> None:
        """Has the signature of `warnings.showwarning`."""
        text = " ".join(str(message).split())
        if text not in self._shown:
            self._shown.add(text)
            note(f"note: a library reports: {printable(text)}")


@contextmanager
def library_notes() -> Iterator[None]:
    """Reword warnings and log records meanwhile, from any thread. Filters stay as they were."""
    notes, root = _Notes(), logging.getLogger()
    root.addHandler(notes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = notes.show
            yield
    finally:
        root.removeHandler(notes)
