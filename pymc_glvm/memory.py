"""Refuse, before any work, to hold more numbers than the machine can."""

from functools import cache

import psutil

from pymc_glvm.errors import ModelError


@cache
def installed() -> int:
    """In bytes."""
    return int(psutil.virtual_memory().total)


def check_memory(count: float, what: str, remedy: str) -> None:
    if (needed := 8 * count) > installed():
        raise ModelError(
            f"{what} would take {needed / 2**30:,.1f} GiB, and this machine has "
            f"{installed() / 2**30:.1f} GiB. {remedy}"
        )
