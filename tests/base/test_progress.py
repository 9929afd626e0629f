import io
import re
import sys
from threading import Event, Thread

import pytest

import pdn
from pdn.base import progress as module
from pdn.base.progress import progress, stage


class Stream(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty, self._written = lambda: terminal, Event()

    def write(self, text):
        super().write(text)
        self._written.set()

    def shows(self, pattern):
        """Wait for the report to get there."""
        for _ in range(1000):
            if re.search(pattern, self.getvalue()):
                return True
            self._written.wait(30)
            self._written.clear()
        return False


@pytest.fixture
def reporting(monkeypatch):
    """Return a function that sends reports to a new stream, with no delay."""

    def start(terminal=False):
        monkeypatch.setattr(sys, "stderr", stream := Stream(terminal))
        for name, seconds in {"QUIET": 0, "TERMINAL_PACE": 1e-3, "LOG_PACE": 1e-3}.items():
            monkeypatch.setattr(module, name, seconds)
        monkeypatch.setattr(module, "_LEAST_LEFT", 0)
        return stream

    return start


def test_a_short_job_says_nothing(capsys):
    with progress("Solving", 1) as advance:
        advance(0.5)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("terminal", [False, True])
def test_stages_are_shown_unasked_and_several_bars_end_once(reporting, terminal):
    stream = reporting(terminal)
    with stage("Running"):
        for name in "First", "Second":
            with progress(name, 4) as advance:
                advance(1)
                with stage("Factorising"):
                    assert stream.shows(f"{name} 25% .*: Factorising")
                advance(7)
                assert stream.shows(f"{name}(?! \\d)")
    text = stream.getvalue()
    assert text.count("100%") == 1 and "to go" not in text
    assert ("\n" if terminal else "\r") not in text


def test_only_even_work_has_an_estimate_and_a_failure_is_not_done(reporting):
    stream = reporting()
    with pytest.raises(pdn.InputError), progress("Frequencies", 2, even=True) as advance:
        advance(1)
        assert stream.shows(r"Frequencies 50% .* about \d\d:\d\d to go")
        raise pdn.InputError
    assert "100%" not in stream.getvalue()


def test_another_threads_stages_are_not_shown(reporting):
    stream = reporting()
    with stage("Waiting"):
        job = Thread(target=stage("Aside")(lambda: stream.shows("(?s)(Waiting.*){20}")))
        job.start()
        job.join()
    assert "Aside" not in stream.getvalue()
