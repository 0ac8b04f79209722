"""`model.sample()` at its defaults, beside a hand-written PyMC model under nutpie.

python benchmarks/bayes.py [workload ...]

The measure is the worst parameter's bulk ESS per second, with tuning and without compiling. Both
sides have the same priors and cores, and both sets of draws are aligned by `model.align`. Our time
includes finding the start and aligning; nutpie's is its sampling alone. To bound the run, nutpie
gets one chain a core, each with half its default tuning and draws, or a quarter on ANES.
"""

import sys
import time

import arviz as az
import numba
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from harness import print_table, read  # isort: skip
import pymc_glvm as glvm
from pymc_glvm.graph.priors import Priors

from published import ANSWERS, TIMES, anes_model, pisa_model

CORES = min(4, numba.config.NUMBA_NUM_THREADS)


def coefficients(model):
    """One vector of standardised normals with the library's default priors, and the rows of it."""
    priors = Priors(model.structure, model.data, None)
    own = priors.kinds != "corr"
    return priors.loc[own] + priors.scale[own] * pm.Normal("raw", shape=int(own.sum()))


def probit_by_hand(model, frame):
    coef = coefficients(model)
    table = coef.reshape((frame.shape[1], -1))
    z = pm.Normal("z", shape=(len(frame), model.structure.n_factors))
    eta = (table[:, 0] + z @ table[:, 1:].T) * (2 * frame.to_numpy() - 1)
    pm.Potential("answers", pm.logcdf(pm.Normal.dist(), eta).sum())
    return coef


def anes_by_hand(model, frame):
    coef, y = coefficients(model), model.data.y.dense()
    item, row = np.nonzero(~np.isnan(y))
    table, z = coef.reshape((8, 4)), pm.Normal("z", shape=len(frame))[row]
    mu = pm.math.sigmoid(table[:, 0][item] + table[:, 1][item] * z)
    total = pm.math.sigmoid(table[:, 2][item] + table[:, 3][item] * z) ** -2 - 1
    pm.Beta("answers", mu * total, (1 - mu) * total, observed=y[item, row])
    return coef


def pisa_by_hand(model, frame):
    coef, corr = coefficients(model), 2 * pm.Beta("share", 2, 2) - 1
    answers, times = coef[:18].reshape((9, 2)), coef[18:].reshape((9, 6))
    e = pm.Normal("z", shape=(2, len(frame), 1))
    speed, ability = e[0], corr * e[0] + pt.sqrt(1 - corr**2) * e[1]
    logits = answers[:, 0] + answers[:, 1] * ability
    pm.Bernoulli("answers", logit_p=logits, observed=frame[ANSWERS].to_numpy())
    mu, log_sd, nu = (times[:, k] + times[:, k + 1] * speed for k in (0, 2, 4))
    # From the centred form to the direct one. pm.SkewNormal's gradient is NaN in its short tail.
    share = pt.tanh(nu / 2)
    shift = np.sqrt(2 / (np.pi - 2)) * pt.sign(share) * (share**2 + 1e-16) ** (1 / 6)
    width = pt.sqrt(1 + shift**2)
    delta = np.sqrt(np.pi / 2) * shift / width
    u = ((frame[TIMES].to_numpy() - mu) * pt.exp(-log_sd) + shift) / width
    skew = pm.logcdf(pm.Normal.dist(), delta / pt.sqrt(1 - delta**2) * u)
    pm.Potential("times", (skew - 0.5 * u**2 - pt.log(width) - log_sd).sum())
    return pt.concatenate([coef, corr[None]])


def probit(factors):
    return lambda frame: glvm.Model(frame, glvm.Bernoulli(link="probit"), factors=factors)


WORKLOADS = {
    "sim2": ("an_bentler_sim2", probit(2), probit_by_hand),
    "sim4": ("an_bentler_sim4", probit(5), None),
    "anes": ("anes2020", anes_model, anes_by_hand),
    "pisa": ("pisa2018", lambda frame: pisa_model(frame, 7), pisa_by_hand),
}


def worst(idata):
    """The least bulk ESS and the largest R-hat."""
    draws = idata.posterior.to_dataset().to_dataarray("label").to_dataset(name="all")
    return float(az.ess(draws)["all"].min()), float(az.rhat(draws)["all"].max())


def ours(model):
    model.sample(2, 2, 1, quiet=True)  # compiles
    began = time.perf_counter()
    idata = model.sample(random_seed=1, cores=CORES, quiet=True)
    return idata, time.perf_counter() - began


def theirs(model, frame, by_hand):
    """It starts from our starting values, which spares it a search and wrong modes."""
    priors = Priors(model.structure, model.data, None)
    start = model.to_pymc().initial_point()
    values = model.fit(progressbar=False).params.reindex(model.labels, fill_value=0.0).to_numpy()
    with pm.Model(coords={"label": model.labels}) as pm_model:
        pm.Deterministic("params", by_hand(model, frame), dims="label")
    z = start["z"] if pm_model["z"].ndim == 2 else start["z"].T[::-1]
    z = z + np.random.default_rng(0).normal(0, 0.1, z.shape)  # nutpie refuses a zero gradient.
    initial = {
        "raw": ((values - priors.loc) / priors.scale)[priors.kinds != "corr"],
        "z": z.reshape(pm_model["z"].type.shape),
    }
    compiled = nutpie.compile_pymc_model(
        pm_model, var_names=["params"], initial_points=initial, jitter_rvs=set()
    )
    part = 4 if by_hand is anes_by_hand else 2
    lengths = {"tune": 400 // part, "draws": 1000 // part}
    began = time.perf_counter()
    idata = nutpie.sample(
        compiled, chains=CORES, cores=CORES, seed=1, progress_bar=False, **lengths
    )
    seconds = time.perf_counter() - began
    kept = az.from_dict(
        {"posterior": {"params": idata.posterior["params"].values}},
        coords={"label": model.labels},
        dims={"params": ["label"]},
    )
    return model.align(kept), seconds


def measure(name):
    file, build, by_hand = WORKLOADS[name]
    model = build(frame := read(file))
    idata, seconds = ours(model)
    ess, rhat = worst(idata)
    row = {
        "Workload": name,
        "Sampler": idata.posterior.sampler,
        "Seconds": f"{seconds:.1f}",
        "Largest R-hat": f"{rhat:.3f}",
        "Least ESS": f"{ess:.0f}",
        "ESS/s": f"{ess / seconds:.1f}",
    } | dict.fromkeys(["nutpie seconds", "nutpie ESS/s", "Ratio", "Largest gap in means"], "")
    print(row, file=sys.stderr, flush=True)
    if by_hand:
        other, other_seconds = theirs(model, frame, by_hand)
        rate = worst(other)[0] / other_seconds
        own, peer = idata.posterior.to_dataset(), other.posterior.to_dataset()
        gap = float((abs(own.mean() - peer.mean()) / own.std()).to_dataarray().max())
        row["nutpie seconds"], row["nutpie ESS/s"] = f"{other_seconds:.1f}", f"{rate:.2f}"
        row["Ratio"], row["Largest gap in means"] = f"{ess / seconds / rate:.1f}", f"{gap:.2f} sd"
        print(row, file=sys.stderr, flush=True)
    return row


if __name__ == "__main__":
    print_table([measure(name) for name in sys.argv[1:] or WORKLOADS])
