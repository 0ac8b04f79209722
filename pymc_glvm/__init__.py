"""Latent variable models in which an item's location, scale and shape depend on the factors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pymc_glvm.errors import ConvergenceWarning, DataError, ModelError
from pymc_glvm.families import (
    Bernoulli,
    Beta,
    Binomial,
    Family,
    Gamma,
    InflatedBeta,
    LogNormal,
    NegativeBinomial,
    Normal,
    Ordinal,
    Poisson,
    PyMCFamily,
    SinhArcsinh,
    SkewNormal,
    StudentT,
    Support,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from pymc_glvm.model import Model
from pymc_glvm.results.comparison import compare, lr_test
from pymc_glvm.results.dif import dif_test
from pymc_glvm.results.dimensionality import compare_factors
from pymc_glvm.results.fit import Fit
from pymc_glvm.spec.penalties import MCP, AdaptiveLasso
from pymc_glvm.spec.tables import Long

if TYPE_CHECKING:
    from pymc_glvm.plots import (
        plot_conditional,
        plot_diagnostics,
        plot_information,
        plot_loadings,
        plot_marginal,
        plot_paths,
        plot_residuals,
        plot_scores,
    )
    from pymc_glvm.results.storage import load
    from pymc_glvm.steps import LatentLangevin, MengSchillingGibbs

__all__ = [
    "MCP",
    "AdaptiveLasso",
    "Bernoulli",
    "Beta",
    "Binomial",
    "ConvergenceWarning",
    "DataError",
    "Family",
    "Fit",
    "Gamma",
    "InflatedBeta",
    "LatentLangevin",
    "LogNormal",
    "Long",
    "MengSchillingGibbs",
    "Model",
    "ModelError",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "PyMCFamily",
    "SinhArcsinh",
    "SkewNormal",
    "StudentT",
    "Support",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "compare",
    "compare_factors",
    "dif_test",
    "load",
    "lr_test",
    "plot_conditional",
    "plot_diagnostics",
    "plot_information",
    "plot_loadings",
    "plot_marginal",
    "plot_paths",
    "plot_residuals",
    "plot_scores",
]

# These need PyMC, xarray or Matplotlib, whose imports take longer than a small fit.
_LAZY = {"LatentLangevin": "steps", "MengSchillingGibbs": "steps", "load": "results.storage"}
_LAZY |= {name: "plots" for name in __all__ if name.startswith("plot_")}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
