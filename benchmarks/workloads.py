"""The models that peers.py times, and the settings at which it tries each peer."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from harness import read

import pymc_glvm as glvm

from published import anes_model, pisa_model


@dataclass(frozen=True)
class Workload:
    title: str
    model: Callable
    r_mirt: list = field(default_factory=list)
    """Options to try. The first are the package's defaults."""
    python_mirt: list = field(default_factory=list)
    method: str = "auto"
    asks: str = "loglik"
    """What is timed along with the fit: "loglik", "summary" or "params"."""
    peer_model: Callable | None = None
    """What the peers fit, where they cannot fit `model`."""


def simulated(n_rows, n_items, n_factors=1, categories=2, present=1.0):
    """Logit items in simple structure, with slopes from 0.8 to 2 and correlations of 0.3."""
    rng, items = np.random.default_rng(n_rows + n_items), [f"y{i}" for i in range(n_items)]
    factors = {f"F{k + 1}": items[k::n_factors] for k in range(n_factors)}
    family = (
        glvm.Bernoulli(items)
        if categories == 2
        else glvm.Ordinal(items, categories=range(categories))
    )
    params = {"corr[*, *]": 0.3} if n_factors > 1 else {}
    for factor, members in factors.items():
        for item in members:
            params[f"mu[{item}, {factor}]"], shift = rng.uniform(0.8, 2), rng.uniform(-1.5, 1.5)
            if categories == 2:
                params[f"mu[{item}, Intercept]"] = shift
            else:
                cuts = shift + np.linspace(-1.8, 1.8, categories - 1)
                params |= {f"cut[{item}, {k}]": cut for k, cut in enumerate(cuts)}
    frame = glvm.Model(None, family, factors=factors).simulate(params, n_rows, random_seed=rng)
    if present < 1:
        booklet = rng.integers(n_items, size=(n_rows, 1))
        frame = frame.where((np.arange(n_items) - booklet) % n_items < present * n_items)
    return frame, family, factors if n_factors > 1 else 1


def stated(frame, family, factors):
    """A function that builds the model, which is part of what is timed."""
    return lambda: glvm.Model(frame, family, factors=factors)


def ten_factors():
    items = read("ten_factor_truth").groupby("factor")["item"]
    return stated(read("ten_factor"), glvm.Bernoulli(), {f"F{k}": list(own) for k, own in items})


def published(build, name, *arguments):
    frame = read(name)
    return lambda: build(frame, *arguments)


def mixed_families(n_rows=5000, seed=0):
    """Six correlated factors, 48 items of four families, and a fifth of the cells missing.
    Returns the data, the families, the factors and the true parameters."""
    rng = np.random.default_rng(seed)
    names = {kind: [f"{kind}{i}" for i in range(12)] for kind in "spcb"}
    families = [
        glvm.SkewNormal(names["s"], sigma=".", nu="."),
        glvm.Beta(names["p"], sigma="."),
        glvm.ZeroInflatedPoisson(names["c"], pi="."),
        glvm.Bernoulli(names["b"]),
    ]
    factors = {f"F{k + 1}": [i for own in names.values() for i in own[k::6]] for k in range(6)}
    centres = {
        "s": {"mu": (0, 0.7), "sigma": (-0.3, 0.15), "nu": (1.0, 0.4)},
        "p": {"mu": (0.2, 0.6), "sigma": (-0.6, -0.2)},
        "c": {"mu": (1.3, 0.45), "pi": (-1.0, -0.5)},
        "b": {"mu": (0, 1.3)},
    }
    params = {"corr[*, *]": 0.35}
    for factor, members in factors.items():
        for item in members:
            for name, (intercept, loading) in centres[item[0]].items():
                params[f"{name}[{item}, Intercept]"] = intercept + rng.uniform(-0.3, 0.3)
                params[f"{name}[{item}, {factor}]"] = loading * rng.uniform(0.7, 1.3)
    frame = glvm.Model(None, *families, factors=factors).simulate(params, n_rows, random_seed=rng)
    return frame.mask(rng.random(frame.shape) < 0.2), families, factors, params


def mixed():
    frame, families, factors, _ = mixed_families()
    return lambda: glvm.Model(frame, *families, factors=factors)


def sim(number, n_factors, link="logit"):
    return stated(read(f"an_bentler_sim{number}"), glvm.Bernoulli(link=link), n_factors)


def explored(*shape):
    frame, family, factors = simulated(*shape)
    return stated(frame, family, len(factors))


def coarse(*pairs):
    """R mirt's defaults, and then fewer nodes with looser tolerances."""
    return [{}, *({"quadpts": n, "TOL": tol} for n, tol in pairs)]


def squarem(*pairs):
    """The same for Python mirt."""
    return [{}, *({"accelerate": "squarem", "n_quadpts": n, "tol": tol} for n, tol in pairs)]


MHRM, PYTHON_MHRM = {"method": "MHRM"}, {"estimation": "MHRM"}
QMCEM = {"method": "QMCEM", "quadpts": 2000, "TOL": 3e-3}
TWO_FACTORS = (
    coarse((9, 3e-3), (11, 3e-3), (13, 3e-3), (15, 5e-3), (15, 1e-2)),
    squarem((7, 1), (9, 1), (11, 1), (13, 1), (15, 0.1)),
)
WORKLOADS = {
    "small": Workload(
        "`lsat7`, 1,000 × 5",
        lambda: stated(read("lsat7"), glvm.Bernoulli(), 1),
        coarse((15, 1e-3), (11, 1e-2)),
        squarem((11, 0.1)),
    ),
    "long": Workload(
        "Simulated, 100,000 × 60",
        lambda: stated(*simulated(100_000, 60)),
        coarse((41, 1e-3)),
        squarem((41, 0.1), (51, 0.1), (61, 1)),
    ),
    "graded": Workload(
        "Simulated, 50,000 × 30, ordinal",
        lambda: stated(*simulated(50_000, 30, 1, 5)),
        coarse((41, 1e-3), (41, 3e-3)),
        squarem((51, 0.1)),
    ),
    "wide": Workload(
        "Simulated, 1,000 × 300",
        lambda: stated(*simulated(1000, 300)),
        coarse((61, 1e-3)),
        squarem((101, 0.1)),
    ),
    "sparse": Workload(
        "Simulated, 10,000 × 150, 90% missing",
        lambda: stated(*simulated(10_000, 150, present=0.1)),
        coarse((15, 1e-2)),
        squarem((15, 1)),
    ),
    "sim2": Workload("`an_bentler_sim2`, 2 factors", lambda: sim(2, 2), *TWO_FACTORS),
    "two": Workload(
        "Simulated, 2,000 × 30, 2 factors", lambda: explored(2000, 30, 2), *TWO_FACTORS
    ),
    "graded-two": Workload(
        "Simulated, 1,500 × 32, ordinal, 2 factors",
        lambda: explored(1500, 32, 2, 5),
        coarse((21, 3e-3)),
        squarem((21, 1), (21, 0.1), (25, 1), (25, 0.1), (31, 1)),
    ),
    "long-two": Workload(
        "Simulated, 20,000 × 40, 2 factors",
        lambda: explored(20_000, 40, 2),
        coarse((21, 3e-3), (25, 3e-3)),
        squarem((15, 1), (21, 1), (25, 1)),
    ),
    "sim4": Workload(
        "`an_bentler_sim4`, 5 factors", lambda: sim(4, 5), [MHRM, QMCEM], [PYTHON_MHRM]
    ),
    "sim4-probit": Workload(
        "The same, as probit, without the log-likelihood",
        lambda: sim(4, 5, "probit"),
        [MHRM | {"draws": 1}],
        [],
        "mmcem",
        "params",
        lambda: sim(4, 5),
    ),
    "five": Workload(
        "Simulated, 2,000 × 40, 5 factors", lambda: explored(2000, 40, 5), [MHRM], [PYTHON_MHRM]
    ),
    "bfi": Workload(
        "`bfi`, ordinal, 5 factors",
        lambda: stated(read("bfi"), glvm.Ordinal(), 5),
        [MHRM],
        [PYTHON_MHRM],
    ),
    "ten": Workload("`ten_factor`, 10 factors", ten_factors, [MHRM]),
    "anes": Workload(
        "Heteroscedastic ANES, with standard errors",
        lambda: published(anes_model, "anes2020"),
        asks="summary",
    ),
    "pisa": Workload(
        "PISA model 7, with standard errors",
        lambda: published(pisa_model, "pisa2018", 7),
        asks="summary",
    ),
    "mixed": Workload("Simulated, 5,000 × 48 of four families, 6 factors", mixed),
}
