"""The ways in which kernels are compiled."""

import gc
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Numba checks a cached function against its own file only, not against those it calls into.
# A digest of all the kernels, as part of each cache file's name, closes that gap.
DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


class _NoCollection(event.Listener):
    """Pauses the garbage collector while a kernel compiles, which saves a tenth of the time."""

    def __init__(self) -> None:
        self._paused_for: Any = None

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if dispatcher.py_func.__qualname__.endswith(DIGEST) and gc.isenabled():
            self._paused_for = dispatcher
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _NoCollection())


def _decorator(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{DIGEST}"
        return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)

    return decorate


scalar = _decorator(fastmath={"contract"}, forceinline=True)
"""A branch-free function of numbers, inlined so that the loop around it vectorises."""

inner = _decorator(fastmath=_REORDER, _nrt=False, no_cpython_wrapper=True)
"""A helper of other kernels. It cannot allocate, which spares it atomic reference counts."""

inlined = _decorator(fastmath=_REORDER, _nrt=False, no_cpython_wrapper=True, inline="always")
"""The same, for one whose many arguments would take longer to pass than its work takes. Numba
inlines it, so it is not first compiled alone."""

shared = _decorator(fastmath=_REORDER, _nrt=False, no_cpython_wrapper=True, forceinline=True)
"""Such a helper of several kernels. LLVM inlines it, so Numba compiles it only once."""

kernel = _decorator(fastmath=_REORDER, _nrt=False, nogil=True, cache=True)
"""An entry point that writes into arrays that it is given."""
