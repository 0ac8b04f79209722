"""Time everything that follows a fit, beside the fit.

Each call is timed on a fit that has its log-likelihood and standard errors already, except those
two. The limit is the fit's time or one second, whichever is more; for standard errors the fit
counts three times. A small model goes first, to load the kernels and libraries.
"""

import argparse
import gc
import io
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import print_table
from workloads import WORKLOADS, explored, simulated, stated

import pymc_glvm as glvm


def item_bank(n_rows=40_000, n_items=1000, each=20):
    """In long format, with each respondent's binary items drawn at random."""
    rng = np.random.default_rng(0)
    item = np.array([rng.choice(n_items, each, replace=False) for _ in range(n_rows)])
    slopes, shifts = rng.uniform(0.8, 2, n_items), rng.uniform(-1.5, 1.5, n_items)
    logits = slopes[item] * rng.normal(size=(n_rows, 1)) + shifts[item]
    answer = 1 * (rng.logistic(size=item.shape) < logits)
    columns = {"who": np.arange(n_rows).repeat(each), "item": item.ravel(), "y": answer.ravel()}
    return stated(glvm.Long(pd.DataFrame(columns), "who", "item", "y"), glvm.Bernoulli(), 1)


def species(n_sites=300, n_species=100):
    """Overdispersed counts on two exploratory factors."""
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(n_sites, 2)) @ rng.normal(0, 0.5, (2, n_species))
    rates = np.exp(logs + rng.uniform(0.5, 2, n_species)) * rng.gamma(2, 0.5, logs.shape)
    return stated(pd.DataFrame(rng.poisson(rates)), glvm.NegativeBinomial(), 2)


MODELS = {name: WORKLOADS[name].model for name in WORKLOADS if name != "sim4-probit"}
MODELS["ordinal"] = lambda: stated(*simulated(100_000, 50, 5, 5))
MODELS["bank"] = item_bank
MODELS["longer"] = lambda: stated(*simulated(400_000, 60))
MODELS["longer-two"] = lambda: explored(60_000, 40, 2)
MODELS["longer-graded-two"] = lambda: stated(*simulated(500_000, 30, 2, 5))
MODELS["wide-two"] = lambda: explored(20_000, 300, 2)
MODELS["species"] = species
MODELS["three"] = lambda: stated(*simulated(5000, 30, 3, 5))
MODELS["million"] = lambda: stated(*simulated(1_000_000, 60))
FILE = Path(tempfile.mkdtemp(), "fit.nc")


def most_items(fit):
    """As many as one figure or one test of pairs takes, or None for all."""
    items = fit.structure.items
    return [item.column for item in items[:300]] if len(items) > 300 else None


def drawn(plot, *arguments):
    def call(model, fit):
        figure = plot(fit, *(make(fit) for make in arguments))
        figure.savefig(io.BytesIO())
        plt.close(figure)

    return call


CALLS = {
    "`loglik`": lambda model, fit: fit.loglik,
    "Standard errors": lambda model, fit: fit.summary(),
    "`summary`": lambda model, fit: (fit.summary(), repr(fit)),
    "`scores`": lambda model, fit: fit.scores(),
    "`rotate`": lambda model, fit: fit.structure.exploratory and fit.rotate("oblimin").summary(),
    "`residuals`": lambda model, fit: fit.residuals(),
    "`item_fit`": lambda model, fit: fit.item_fit(),
    "`person_fit`": lambda model, fit: fit.person_fit(),
    "`residual_dependence`": lambda model, fit: fit.residual_dependence(most_items(fit)),
    "`simulate`": lambda model, fit: model.simulate(fit.params),
    "`save`": lambda model, fit: fit.save(FILE),
    "`load`": lambda model, fit: glvm.load(FILE),
    "plot_conditional": drawn(glvm.plot_conditional),
    "plot_diagnostics": drawn(glvm.plot_diagnostics),
    "plot_information": drawn(glvm.plot_information),
    "plot_loadings": drawn(glvm.plot_loadings, most_items),
    "plot_marginal": drawn(glvm.plot_marginal),
    "plot_paths": drawn(glvm.plot_paths, most_items),
    "plot_residuals": drawn(glvm.plot_residuals),
    "plot_scores": drawn(glvm.plot_scores, lambda fit: range(len(fit.data))),
}


def timed(function, *arguments):
    gc.collect()  # Or a call would pay for the figures before it.
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def seconds(build):
    model, building = timed(build)
    fit, fitting = timed(lambda: model.fit(random_seed=0, progressbar=False))
    calls = {name: timed(call, model, fit)[1] for name, call in CALLS.items()}
    return {"`fit`": fitting, "`Model`": building} | calls


def row(name, every_plot):
    build = MODELS[name]()
    if name != "ordinal":
        build().fit(progressbar=False).summary()
    found = seconds(build)
    plots = {call: found.pop(call) for call in list(found) if call.startswith("plot")}
    found |= plots if every_plot else {"Slowest plot": max(plots.values())}
    limits = dict.fromkeys(found, max(found["`fit`"], 1))
    limits["Standard errors"] = max(3 * found["`fit`"], 1)
    cells = {k: f"**{v:.2f}**" if v > limits[k] else f"{v:.2f}" for k, v in found.items()}
    return {"Workload": name} | cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=MODELS)
    parser.add_argument("--every-plot", action="store_true")
    arguments = parser.parse_args()
    plt.switch_backend("Agg")
    seconds(stated(*simulated(300, 18, 6, 3)))
    print_table(row(name, arguments.every_plot) for name in arguments.workloads)
