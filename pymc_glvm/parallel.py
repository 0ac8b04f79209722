"""Share a pass over respondents among threads, without letting their number change the result."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, reduce
from itertools import chain, pairwise
from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_is_serial: ContextVar[bool] = ContextVar("is_serial", default=False)


def split_rows(n_rows: int, least: int, most: int) -> list[slice]:
    """Up to eight parts of `least` rows or more, or as many as it takes to stay within `most`.

    The split ignores the number of threads, which therefore cannot affect sums or random streams.
    """
    count = max(min(n_rows // max(least, 1), 8), -(-n_rows // max(most, 1)), 1)
    count -= count % 2 if count > 1 and n_rows <= (count - 1) * most else 0
    ends = (k * n_rows // count for k in range(count + 1))
    return [slice(start, stop) for start, stop in pairwise(ends) if stop > start]


@cache
def _pool(process: int, n_threads: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(n_threads, thread_name_prefix="pymc_glvm")


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use this many threads, in place of Numba's setting."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def _n_threads() -> int:
    return _threads.get() or numba.config.NUMBA_NUM_THREADS


def one_of[R](count: int, function: Callable[..., R], *arguments: Any) -> R:
    """Call a function with its share of the threads, as one of `count` that run side by side."""
    with threads(max(1, _n_threads() // count)):
        return function(*arguments)


def refits[R](
    executor: Executor | None, function: Callable[..., R], *columns: Sequence[Any]
) -> Iterator[R]:
    """`map` over independent jobs, on the user's executor if there is one."""
    if executor is None:
        return map(function, *columns, strict=True)
    return executor.map(partial(one_of, len(columns[0]), function), *columns)


def _results[R](function: Callable[..., R], *columns: Sequence[Any]) -> Iterator[R]:
    n_threads = _n_threads()
    is_shared = len(columns[0]) > 1 and n_threads > 1

    def quietly(arguments: tuple[Any, ...]) -> R:
        # Trial steps may overflow; callers test what comes back. A thread of the pool must not
        # wait for the pool.
        with np.errstate(all="ignore"), threads(1 if is_shared else n_threads):
            return function(*arguments)

    tasks = list(zip(*columns, strict=True))
    if not is_shared:
        return map(quietly, tasks)
    pool = _pool(os.getpid(), n_threads)
    if len(tasks) > n_threads:
        return pool.map(quietly, tasks)
    others = pool.map(quietly, tasks[1:])  # Taking a share here spares a thread its waking.
    return chain([quietly(tasks[0])], others)


def map_parts[T, R](function: Callable[[T], R], parts: Iterable[T]) -> list[R]:
    """`function` on each part, in order. Numba's thread setting says how many run at once."""
    return list(_results(function, list(parts)))


def added[R](results: Iterable[R]) -> R:
    """The sum of numbers or arrays, or of plain tuples of them, place by place."""

    def add(a: Any, b: Any) -> Any:
        return tuple(map(add, a, b, strict=True)) if type(a) is tuple else a + b

    return reduce(add, results)


class Parts[T]:
    """What a pass runs over: one object for each chunk of respondents.

    `cluster.RemoteParts` keeps them on Dask workers, and runs these same methods there. So a
    function must hold nothing that should not travel. Each of `columns` has a further argument
    for every part.
    """

    is_local = True

    def __init__(self, items: Iterable[T]) -> None:
        self.items = list(items)

    def __len__(self) -> int:
        return len(self.items)

    def beside(self, executor: Executor | None) -> Executor | None:
        """Where independent fits to these parts run. On a cluster each one fills it already."""
        return executor if self.is_local else None

    def map[R](self, function: Callable[..., R], *columns: Sequence[Any]) -> list[R]:
        return list(_results(function, self.items, *columns))

    def total[R](self, function: Callable[..., R], *columns: Sequence[Any]) -> R:
        """The sum of what `map` gives."""
        return added(_results(function, self.items, *columns))

    def advance[R](self, function: Callable[[T], R]) -> R:
        """`total`, for a function that changes the parts."""
        return self.total(function)

    def derive[U](self, function: Callable[..., U], *columns: Sequence[Any]) -> Parts[U]:
        """What `map` gives, kept where it was made."""
        return Parts(self.map(function, *columns))

    def expand[U](self, function: Callable[..., list[U]], *columns: Sequence[Any]) -> Parts[U]:
        """The same, for a function that makes any number of new parts from each."""
        return Parts(new for made in self.map(function, *columns) for new in made)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, since ours already fill the cores."""
    if _is_serial.get():
        yield
        return
    token = _is_serial.set(True)
    try:
        with _controller().limit(limits=1):
            yield
    finally:
        _is_serial.reset(token)
