"""Refuse, before anything is allocated or compiled, a fit that cannot succeed."""

from pymc_glvm.errors import ModelError
from pymc_glvm.memory import check_memory
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.structure import Structure

MAX_QUADRATURE_FACTORS = 5
MAX_PARAMETERS = 12_000
_MATRICES, _DATA_COPIES = 12, 3


def check_quadrature(structure: Structure) -> None:
    if structure.n_factors > MAX_QUADRATURE_FACTORS:
        raise ModelError(
            f"Quadrature takes at most {MAX_QUADRATURE_FACTORS} factors, because its nodes "
            f"multiply with each one, and this model has {structure.n_factors}. "
            "Use method='mmcem'."
        )


def check_size(structure: Structure, data: Respondents) -> None:
    """Standard errors need dense matrices with a row and column for each parameter."""
    n_params = structure.table.n_free
    remedy = "Tie parameters with equal=, merge categories, or use fewer items or factors."
    if n_params > MAX_PARAMETERS:
        raise ModelError(
            f"The model has {n_params:,} free parameters, and a fit takes at most "
            f"{MAX_PARAMETERS:,}. {remedy}"
        )
    count = _MATRICES * n_params**2
    count += _DATA_COPIES * data.totals.nbytes // 8 if data.partitions.is_local else 0
    what = f"Fitting {n_params:,} parameters to {len(data):,} rows"
    check_memory(count, what, f"{remedy} Or fit a sample of the rows.")
