"""How often the model checks reject a true model whose parameters were estimated.

Usage: python benchmarks/checks_size.py [replications] [design ...]
"""

import sys

import numpy as np
import pandas as pd

import pymc_glvm as glvm


def names(prefix, n):
    return [f"{prefix}{i}" for i in range(n)]


def spread(items, low, high):
    levels = np.linspace(low, high, len(items))
    return {f"mu[{item}, Intercept]": level for item, level in zip(items, levels, strict=True)}


def binary(n_items, lowest, n):
    items = names("y", n_items)
    return [glvm.Bernoulli(items)], 1, {"mu[*, F1]": 1.2, **spread(items, lowest, 1.5)}, n, 0.0


def ordinal():
    items = names("y", 8)
    cuts = {f"cut[*, {k}]": k - 2.5 for k in range(1, 5)}
    return [glvm.Ordinal(items, categories=range(1, 6))], 1, {"mu[*, F1]": 1.5, **cuts}, 400, 0.2


def mixed():
    times, shares, counts, answers = (names(prefix, 3) for prefix in "tscy")
    families = [
        glvm.SkewNormal(times, sigma="."),
        glvm.Beta(shares, sigma="."),
        glvm.ZeroInflatedPoisson(counts),
        glvm.Bernoulli(answers),
    ]
    truth = {"mu[*, *]": 0.7, "sigma[*, Intercept]": -0.5, "sigma[*, a]": 0.2, "sigma[*, b]": -0.2}
    truth |= {"nu[*, *]": 1.0, "pi[*, *]": -1.0, "corr[a, b]": 0.4}
    return families, {"a": times + answers, "b": shares + counts}, truth, 600, 0.1


def six_factors():
    factors = {factor: names(factor, 4) for factor in "abcdef"}
    items = [item for own in factors.values() for item in own]
    truth = {"mu[*, *]": 0.8, "sigma[*, *]": -0.5, "corr[*, *]": 0.3}
    return [glvm.Normal(items)], factors, truth, 400, 0.0


DESIGNS = {
    "short": binary(5, -1.0, 1000),
    "rare": binary(15, -4.0, 300),
    "long": binary(60, -1.5, 300),
    "ordinal": ordinal(),
    "mixed": mixed(),
    "six-factor": six_factors(),
    "wide": binary(150, -2.5, 300),
    "rarer": binary(24, -6.0, 5000),
    "many": binary(24, -7.0, 100_000),
    "bank": (*binary(100, -1.5, 5000)[:-1], 0.85),
}


def replicate(design, seed):
    families, factors, truth, n, missing = design
    data = glvm.Model(None, *families, factors=factors).simulate(truth, n, random_seed=seed)
    data = data.mask(np.random.default_rng([seed, 1]).random(data.shape) < missing)
    fit = glvm.Model(data, *families, factors=factors).fit(random_seed=seed, progressbar=False)
    tables = {
        "item": fit.item_fit(),
        "pair": fit.residual_dependence(),
        "person": fit.person_fit(),
    }
    for check, table in tables.items():
        rates = {f"{level:.0%}": (table.pvalue.dropna() < level).mean() for level in (0.05, 0.01)}
        holm = float((table.pvalue_holm < 0.05).any()) if "pvalue_holm" in table else np.nan
        yield {"check": check, **rates, "any Holm": holm}


if __name__ == "__main__":
    replications = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    for name in sys.argv[2:] or DESIGNS:
        rows = [row for seed in range(replications) for row in replicate(DESIGNS[name], seed)]
        rates = 100 * pd.DataFrame(rows).groupby("check").agg(["mean", "sem"])
        print(f"{name}: percent rejected in {replications} replications", flush=True)
        print(rates.round(1).to_string(), end="\n\n", flush=True)
