"""Time this library beside R mirt and Python mirt, in one run, and judge all by one integrator.

Every contender runs in a process of its own, one at a time. A peer is reported at its defaults and
at the fastest setting tried that ends within 2 of the best log-likelihood. R mirt needs `Rscript`
on the PATH, or in $RSCRIPT, with the packages mirt and jsonlite.
"""

import argparse
import compileall
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, measured, print_table
from workloads import WORKLOADS

import pymc_glvm
from pymc_glvm.estimation.inference import posterior_rule
from pymc_glvm.estimation.loglik import importance_loglik
from pymc_glvm.estimation.problem import Problem

RSCRIPT = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
WITHIN, QUICK = 2.0, 10.0
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


def run_ours(name, options):
    """The median of several fits, with different seeds, after one that loads the kernels."""
    workload = WORKLOADS[name]
    build, runs = workload.model(), []
    while len(runs) < 4 or (len(runs) < 26 and sum(seconds for seconds, _ in runs[1:]) < 3):
        began = time.perf_counter()
        fit = build().fit(workload.method, random_seed=len(runs), progressbar=False)
        answer = getattr(fit, workload.asks)
        _ = answer() if callable(answer) else answer
        runs.append((time.perf_counter() - began, fit.values.tolist()))
        if options.get("once"):
            return {"seconds": runs[0][0]}
    return {"seconds": statistics.median(seconds for seconds, _ in runs[1:]), "values": runs[-1][1]}


def run_python_mirt(name, options):
    import mirt

    model = WORKLOADS[name].model()()
    is_ordinal, q = model.structure.items[0].family.has_cuts, model.structure.n_factors
    kind, y, times = "GRM" if is_ordinal else "2PL", model.data.y.dense().T, []

    mirt.fit_mirt(np.random.default_rng(0).integers(2, size=(100, 5)))  # Loads the package's code.
    while len(times) < 3 and sum(times) < 3:
        began = time.perf_counter()
        fit = mirt.fit_mirt(y, kind, q, compute_standard_errors=False, **options)
        times.append(time.perf_counter() - began)
    seconds, found = statistics.median(times), fit.model.parameters
    slopes = found["discrimination"].reshape(-1, q)
    places = found["thresholds" if is_ordinal else "difficulty"].reshape(len(slopes), -1)
    intercepts = -slopes.sum(axis=1, keepdims=True) * places
    return {
        "seconds": seconds,
        "slopes": slopes.tolist(),
        "intercepts": intercepts.tolist(),
        "corr": np.eye(q).tolist(),
    }


def in_child(runner, name, options, environment=None, timeout=None):
    command = [sys.executable, __file__, "--child", json.dumps([runner.__name__, name, options])]
    return measured(command, environment, timeout)


def run_r_mirt(model, options, environment=None, timeout=None):
    structure = model.structure
    names = [item.name for item in structure.items]
    factors = {
        f: [i.name for i in structure.items if k in i.factors]
        for k, f in enumerate(structure.factors)
    }
    job = {"factors": structure.n_factors if structure.exploratory else factors, "options": options}
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(model.data.y.dense().T, columns=names).to_csv(
            path := Path(folder, "data.csv"), index=False
        )
        script = Path(__file__).with_name("r_mirt.R")
        return measured([RSCRIPT, script, path, json.dumps(job)], environment, timeout)


def true_loglik(model, result):
    """At a contender's estimates, by quadrature or, beyond two factors, importance sampling."""
    structure = model.structure
    values = np.array(result.get("values", np.zeros(len(structure.table))))
    if "slopes" in result:
        at = structure.loading_positions()
        values[at[at >= 0]] = np.array(result["slopes"])[at >= 0]
        corr = np.reshape(result["corr"], (structure.n_factors,) * 2)
        values[structure.table.of_kind("corr")] = corr[np.triu_indices(len(corr), 1)]
        for i, own in enumerate(result["intercepts"]):
            if len(cuts := structure.positions(i, "cut")):
                values[cuts] = -np.array(own)
            else:
                values[structure.positions(i, "mu")[0]] = own[0]
    problem, patterns = Problem(structure), model.data.counted().merged()
    if structure.n_factors > 2:
        return importance_loglik(problem, patterns, values, np.random.default_rng(0)).value
    return posterior_rule(problem, patterns, values, 0).loglik(values)


def tried(model, run, settings, timeout):
    """A peer's results. Its quick settings also run with BLAS on one thread, which can halve the
    time that small products take."""
    for number, options in enumerate(settings):
        result = run(options, None, timeout) | {"options": options, "number": number}
        result["loglik"] = -np.inf if "stopped" in result else true_loglik(model, result)
        yield result
        if result["seconds"] < min(QUICK, timeout or QUICK):
            again = result | run(options, os.environ | ONE_THREAD)
            yield again | {"options": options | ONE_THREAD, "loglik": true_loglik(model, again)}


def compare(name, timeout):
    workload = WORKLOADS[name]
    model = workload.model()()
    peer_model = workload.peer_model()() if workload.peer_model else model
    ours = in_child(run_ours, name, {})
    ours["loglik"] = true_loglik(model, ours)
    peers = {}
    if RSCRIPT:
        peers["R mirt"] = partial(run_r_mirt, peer_model), workload.r_mirt
    if importlib.util.find_spec("mirt"):
        peers["Python mirt"] = partial(in_child, run_python_mirt, name), workload.python_mirt
    peers = {package: list(tried(peer_model, *own, timeout)) for package, own in peers.items()}
    own_maximum = (
        peer_model.fit(random_seed=0, progressbar=False).loglik
        if workload.peer_model
        else ours["loglik"]
    )
    best = max([own_maximum, *(r["loglik"] for results in peers.values() for r in results)])

    def row(package, result, reference):
        options = ", ".join(f"{k}={v}" for k, v in result.get("options", {}).items())
        over, is_stopped = ("over ", True) if "stopped" in result else ("", False)
        return {
            "Workload": workload.title if result is ours else "",
            "Package": f"{package} `{options}`" if options else package,
            "Seconds": f"{over}{result['seconds']:.3g}",
            "Times ours": f"{over}{result['seconds'] / ours['seconds']:.1f}",
            "Peak MiB": "" if is_stopped else f"{result['mib']:.0f}",
            "Log-likelihood": "" if is_stopped else f"{result['loglik']:.1f}",
            "Below best": "" if is_stopped else f"{reference - result['loglik']:.1f}",
        }

    yield row("pymc_glvm", ours, ours["loglik"] if workload.peer_model else best)
    for package, results in peers.items():
        accurate = [result for result in results if best - result["loglik"] < WITHIN]
        defaults = [result for result in results if result["number"] == 0]
        fastest = min(accurate or defaults, key=lambda result: result["seconds"], default=None)
        for result in results:
            if result is results[0] or result is fastest:
                yield row(package, result, best)


def start_up():
    """Whole processes, beside a bare import of PyMC. A cold one has empty compiler caches."""
    small = (
        "import pandas, pymc_glvm as glvm, sys; data = pandas.read_csv(sys.argv[1]); "
        "print(glvm.Model(data, glvm.Bernoulli()).fit().summary())"
    )

    def seconds(code, environment=None):
        began = time.perf_counter()
        command = [sys.executable, "-c", code, str(DATA / "lsat7.csv")]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began

    def cold(folder):
        return os.environ | {
            "NUMBA_CACHE_DIR": folder,
            "PYTENSOR_FLAGS": f"base_compiledir={folder}",
        }

    def in_turn():
        with tempfile.TemporaryDirectory() as folder:
            return seconds("import pymc"), seconds(small), seconds(small, cold(folder))

    # An installer has done this for PyMC, but does not for an editable package.
    compileall.compile_dir(Path(pymc_glvm.__file__).parent, quiet=1)
    seconds(small)
    tasks = "`import pymc`", "Import, fit `lsat7`, print the summary", "The same, cold"
    times = dict(zip(tasks, np.median([in_turn() for _ in range(5)], axis=0), strict=True))
    for name in ("sim2", "sim4-probit"):
        with tempfile.TemporaryDirectory() as folder:
            times[f"First fit of {name}, cold"] = in_child(
                run_ours, name, {"once": True}, cold(folder)
            )["seconds"]
    for task, taken in times.items():
        yield {
            "Process": task,
            "Seconds": f"{taken:.2f}",
            "Times `import pymc`": f"{taken / times['`import pymc`']:.1f}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "start-up"])
    parser.add_argument("--timeout", type=float, help="seconds after which a peer is stopped")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        runner, name, options = json.loads(arguments.child)
        print(json.dumps(globals()[runner](name, options)))
        sys.exit()
    print_table(
        row
        for name in arguments.workloads
        if name != "start-up"
        for row in compare(name, arguments.timeout)
    )
    if "start-up" in arguments.workloads:
        print()
        print_table(start_up())
