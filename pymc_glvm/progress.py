"""A progress bar for work of unknown length."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

type Report = Callable[[str, float | None], None]
"""Takes a status line and the share of the work done, if that is known."""


def silent(status: str, share: float | None) -> None:
    """A report that shows nothing."""


_showing: ContextVar[Report | None] = ContextVar("showing", default=None)


@contextmanager
def progress(title: str, enabled: bool = True, delay: float = 0.0) -> Iterator[Report]:
    """Show reports, from any thread, in a bar. One that waits for a `delay` leaves no trace.
    Work within other work reports to the outer bar, if there is one."""
    began, lock, ended = time.perf_counter(), threading.Lock(), threading.Event()
    bars: list[Any] = []

    def report(status: str, share: float | None) -> None:
        if time.perf_counter() - began < delay:
            return
        with lock:
            if ended.is_set():
                return
            if not bars:
                bars.append(stack.enter_context(_bar(title, transient=delay > 0)))
            total = None if share is None else 1.0
            bars[0].update(bars[0].task_ids[0], status=status, completed=share, total=total)

    def watch() -> None:
        """Work that makes no reports gets a bar all the same."""
        if not ended.wait(delay + 0.05) and not bars:
            report("", None)

    outer = _showing.get()
    with ExitStack() as stack:
        stack.callback(_showing.reset, _showing.set(outer or (report if enabled else silent)))
        if outer or not enabled:
            yield outer if outer and enabled else silent
            return
        try:
            # Pools close when the main thread ends, though other threads may run on.
            with suppress(RuntimeError):
                _watchers(os.getpid()).submit(watch)
            yield report
        finally:
            with lock:
                ended.set()


@cache
def _watchers(process: int) -> ThreadPoolExecutor:
    # A pool, because starting and joining a thread takes as long as building a small model.
    return ThreadPoolExecutor(16, thread_name_prefix="pymc_glvm-progress")


def _bar(title: str, transient: bool) -> Any:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    status = TextColumn("{task.fields[status]}", markup=False)
    bar = Progress(title, BarColumn(20), TimeElapsedColumn(), status, transient=transient)
    # In a file or pipe, a transient bar would show nothing and yet leave a blank line.
    bar.disable = transient and not (bar.console.is_interactive or bar.console.is_jupyter)
    bar.add_task(title, total=None, status="")
    return bar
