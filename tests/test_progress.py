"""When the progress bar appears, and when it must not."""

import threading
from concurrent.futures import ThreadPoolExecutor

from pymc_glvm import progress as module
from pymc_glvm.progress import progress


def test_silent_work_gets_one_bar_which_ends_with_it(monkeypatch):
    bars, shown, make = [], threading.Event(), module._bar

    def recorded(*arguments, **options):
        bars.append(make(*arguments, **options))
        shown.set()
        return bars[-1]

    monkeypatch.setattr(module, "_bar", recorded)
    with progress("Quick") as report:
        pass
    report("too late", None)
    assert not any(bar.live.is_started for bar in bars)
    bars.clear()
    shown.clear()
    with progress("Slow", delay=0.01):
        assert shown.wait(30)
    assert [bar.live.is_started for bar in bars] == [False]


def test_work_goes_on_in_a_thread_that_outlives_the_main_one(monkeypatch, capsys):
    """Python has closed every pool by then."""
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    monkeypatch.setattr(module, "_watchers", lambda process: closed)
    with progress("Late") as report:
        report("working", 0.5)
    assert "Late" in capsys.readouterr().out
