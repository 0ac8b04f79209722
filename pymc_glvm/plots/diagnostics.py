"""How a fit converged, and how well its E-step mixes."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pymc_glvm.plots.canvas import (
    GREY,
    Options,
    category_ticks,
    check_fit,
    new_figure,
    plot,
    text,
    tidy,
)

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_MOST_PATHS = 30
_LAGS = 30


@plot
def plot_diagnostics(fit: "Fit", *, figure_kwargs: Options = None) -> Figure:
    """The largest parameter change and the parameters' paths by iteration.

    After a Monte Carlo fit it adds, for the E-step's chains in `fit.trace`, the traces and the
    autocorrelation of the slowest one, and the effective sample size and R-hat of all.
    """
    check_fit(fit)
    trace = fit.trace
    has_chains = "posterior" in trace.children
    figure = new_figure((11, 9 if has_chains else 3.6), figure_kwargs)
    axes = [tidy(ax) for ax in figure.subplots(3 if has_chains else 1, 2, squeeze=False).flat]
    _history(trace["history"].dataset, *axes[:2])
    if has_chains:
        _chains(trace["posterior"].to_dataset(), figure, *axes[2:])
    figure.suptitle(f"Fit by {fit.method}: {'converged' if fit.converged else 'NOT CONVERGED'}")
    return figure


def _history(history: Any, changes: Axes, paths: Axes) -> None:
    iterations, params = history["iteration"].values, history["params"].values
    if len(iterations):
        stages, change = history["stage"].values, history["largest_change"].values
        changes.plot(iterations, change, color=GREY, linewidth=0.6)
        for stage in dict.fromkeys(stages):
            changes.plot(iterations[stages == stage], change[stages == stage], ".", label=stage)
        changes.legend(frameon=False)
        changes.set_yscale("log", nonpositive="mask")
        restless = np.argsort(-np.ptp(params, axis=0))[:_MOST_PATHS]
        paths.plot(iterations, (params - params[-1])[:, restless], linewidth=0.7)
    changes.set_title("Largest parameter change")
    some = f" (widest {_MOST_PATHS})" if params.shape[1] > _MOST_PATHS else ""
    paths.set_title(f"Parameters less their last value{some}")
    for ax in (changes, paths):
        ax.set_xlabel("Iteration")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _chains(
    posterior: Any, figure: Figure, traces: Axes, lags: Axes, sizes: Axes, rhats: Axes
) -> None:
    import arviz as az
    import xarray as xr

    ess, rhat = (f(posterior)["z"].transpose("respondent", "factor") for f in (az.ess, az.rhat))
    row, column = np.unravel_index(np.argmin(ess.fillna(0).values), ess.shape)
    slowest = posterior.isel(respondent=row, factor=column, drop=True)
    name = f"{text(ess.factor.values[column], 18)} of row {text(ess.respondent.values[row], 12)}"

    def on(ax: Axes) -> dict[str, Any]:
        parts = {"/": {"figure": np.array(figure, object)}, "plot": {"z": np.array(ax, object)}}
        viz = xr.DataTree.from_dict({key: xr.Dataset(part) for key, part in parts.items()})
        collection = az.PlotCollection(slowest, viz, aes={"color": ["chain"]}, backend="matplotlib")
        return {"plot_collection": collection, "backend": "matplotlib"}

    tree = xr.DataTree.from_dict({"posterior": slowest})
    bare = {"title": False, "xlabel": False}
    thin = {"trace": {"linewidth": 0.5, "alpha": 0.8}, "divergence": False, "ticklabels": False}
    # These are the slowest of many short chains, and their ESS has a panel of its own.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "At least one parameter has an ESS below")
        az.plot_trace(tree, visuals=bare | thin, **on(traces))
    az.plot_autocorr(tree, max_lag=_LAGS, visuals=bare | {"credible_interval": False}, **on(lags))
    # ArviZ's own band takes the number of lags for the number of draws.
    noise = 1.96 / np.sqrt(posterior.sizes["draw"])
    lags.axhspan(-noise, noise, color=GREY, alpha=0.2, linewidth=0)
    traces.set(title=f"Slowest chains: {name}", xlabel="Sweep")
    lags.set(title="Their autocorrelation", xlabel="Lag")

    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    places = np.arange(ess.shape[1])
    offsets = np.linspace(-0.2, 0.2, len(ess) + 2)[1:-1, None]
    for ax, values, line in ((sizes, ess, 100 * posterior.sizes["chain"]), (rhats, rhat, 1.01)):
        ax.plot((places + offsets).ravel(), values.values.ravel(), "o", markersize=4, alpha=0.8)
        ax.axhline(line, color=GREY, linestyle="--", linewidth=1)
        category_ticks(ax, ess.factor.values)
        ax.set_xlim(-0.5, len(places) - 0.5)
    sizes.set(title=f"Effective sample size of {total} draws, by respondent", ylim=(0, None))
    rhats.set_title("R-hat, by respondent")
