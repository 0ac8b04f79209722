"""Parts that live on the workers of a Dask cluster.

Each partition's parts are the result of one task. Dask remembers how every result was made, so
when a worker is lost it makes that worker's parts again, with the same random numbers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, batched, pairwise
from typing import Any, NamedTuple, NoReturn, Self

import cloudpickle
from distributed import Client, Future, get_worker, wait

from pymc_glvm.errors import DataError
from pymc_glvm.parallel import Parts, added, threads

_MOST_ADDENDS = 16


class _Held(NamedTuple):
    parts: Parts[Any]
    size: int
    """The bytes of the parts' data. Without them Dask would take it to be free to move."""
    result: Any = None

    def __sizeof__(self) -> int:
        return self.size


def _run(method: str, function: bytes, held: _Held, columns: bytes) -> Any:
    # Tasks that run side by side share one pool, so the worker never exceeds its threads.
    with threads(get_worker().state.nthreads):
        arguments = cloudpickle.loads(function), *cloudpickle.loads(columns)
        found = getattr(held.parts, method)(*arguments)
    if isinstance(found, Parts):
        sizes = [getattr(part, "nbytes", None) for part in found.items]
        return _Held(found, held.size if None in sizes else sum(filter(None, sizes)))
    return held._replace(result=found) if method == "advance" else found


def _hold(size: int, value: Any) -> _Held:
    return _Held(Parts([value]), size)


def _places(sizes: list[int], homes: list[Sequence[str]], n_threads: dict[str, int]) -> list[str]:
    """A worker for each partition: one that has it, unless that would exceed its share."""
    share, loads = sum(sizes) / sum(n_threads.values()), dict.fromkeys(n_threads, 0)
    places, moving = [""] * len(sizes), []
    for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        with_room = (
            w for w in loads if w in homes[k] and loads[w] + sizes[k] / 2 <= share * n_threads[w]
        )
        if (worker := next(with_room, None)) is None:
            moving.append(k)
        else:
            places[k], loads[worker] = worker, loads[worker] + sizes[k]
    for k in moving:
        places[k] = min(loads, key=lambda w: (loads[w] + sizes[k]) / n_threads[w])
        loads[places[k]] += sizes[k]
    return places


class RemoteParts[T](Parts[T]):
    is_local = False

    def __init__(self, futures: list[Future], counts: list[int]) -> None:
        """`counts` says how many parts each future holds."""
        self._futures, self._counts = futures, counts

    @classmethod
    def holding(cls, futures: list[Future]) -> Self:
        """One part for each future's value, spread evenly over the workers. Dask may read most
        partitions on one worker, and every pass would then wait for that one."""
        client = _client(futures)
        wait(futures)
        nbytes, holders = client.nbytes([f.key for f in futures], False), client.who_has(futures)
        sizes, homes = [nbytes.get(f.key, 0) for f in futures], [holders[f.key] for f in futures]
        held = [
            client.submit(_hold, size, future, pure=False, workers=worker, allow_other_workers=True)
            for future, size, worker in zip(
                futures, sizes, _places(sizes, homes, client.nthreads()), strict=True
            )
        ]
        return cls(held, [1] * len(held))

    def __len__(self) -> int:
        return sum(self._counts)

    def __reduce__(self) -> NoReturn:
        raise DataError("Data on a Dask cluster cannot be pickled or copied. Save the fit instead.")

    def futures(self) -> list[Future]:
        """One for the value of each part, where no partition has several."""
        return _submit(_only, self._futures)

    def _start(self, method: str, function: Any, columns: Sequence[Sequence[Any]]) -> list[Future]:
        # As bytes, so that Dask does not search the arguments for tasks.
        spans = pairwise(accumulate(self._counts, initial=0))
        own = [cloudpickle.dumps([column[a:b] for column in columns]) for a, b in spans]
        return _submit(partial(_run, method, cloudpickle.dumps(function)), self._futures, own)

    def map[R](self, function: Callable[..., R], *columns: Sequence[Any]) -> list[R]:
        return [one for found in _gather(self._start("map", function, columns)) for one in found]

    def total[R](self, function: Callable[..., R], *columns: Sequence[Any]) -> R:
        return _sum(self._start("total", function, columns))

    def advance[R](self, function: Callable[[T], R]) -> R:
        self._futures = self._start("advance", function, ())
        return _sum(_submit(_result, self._futures))

    def derive[U](self, function: Callable[..., U], *columns: Sequence[Any]) -> Parts[U]:
        return RemoteParts(self._start("derive", function, columns), self._counts)

    def expand[U](self, function: Callable[..., list[U]], *columns: Sequence[Any]) -> Parts[U]:
        futures = self._start("expand", function, columns)
        counts = _gather(_submit(_count, futures))
        kept = [future for future, count in zip(futures, counts, strict=True) if count]
        return RemoteParts(kept, [count for count in counts if count])


def _only(held: _Held) -> Any:
    (value,) = held.parts.items
    return value


def _result(held: _Held) -> Any:
    return held.result


def _count(held: _Held) -> int:
    return len(held.parts)


def _client(futures: list[Future]) -> Client:
    if futures[0].client.status != "running":
        raise DataError(
            "These data were on a Dask cluster whose client has closed. A fit computes its "
            "standard errors, log-likelihood and scores on first use, so print or save it while "
            "the client is open. fit.params is still there."
        )
    return futures[0].client


def _submit(task: Any, futures: list[Future], *columns: Any) -> list[Future]:
    return list(_client(futures).map(task, futures, *columns, pure=False))


def _sum(futures: list[Future]) -> Any:
    client = futures[0].client
    while len(futures) > _MOST_ADDENDS:  # Each may be a matrix of all pairs of parameters.
        futures = [client.submit(added, list(own)) for own in batched(futures, _MOST_ADDENDS)]
    return added(_gather(futures))


def _gather(futures: list[Future]) -> list[Any]:
    return list(futures[0].client.gather(futures))
