"""Fit 50 ordinal items on five factors to ten times the rows, here and on two Dask workers.

Each fit runs in a process of its own, after a small one that loads the kernels. Its time includes
building the model. The cluster's workers have one thread each, and read the rows from Parquet.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from harness import measured, print_table
from workloads import simulated

import pymc_glvm as glvm

SHAPE = {"n_items": 50, "n_factors": 5, "categories": 5}
PARTITIONS = 8


def run(folder, on_cluster):
    small, family, factors = simulated(2000, **SHAPE)
    with ExitStack() as stack:
        if on_cluster:
            import dask.dataframe as dd
            from distributed import Client

            options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
            stack.enter_context(Client(**options))
            small, frame = dd.from_pandas(small, 2), dd.read_parquet(folder)
        else:
            frame = pd.read_parquet(folder)
        for rows in (small, frame):
            began = time.perf_counter()
            fit = glvm.Model(rows, family, factors=factors).fit(random_seed=0, progressbar=False)
            seconds = time.perf_counter() - began
            _ = fit.loglik
            after = time.perf_counter() - began - seconds
        assert fit.converged
        errors = np.linalg.norm(fit.mc_errors, axis=0)
        found = {"values": fit.values.tolist(), "mcse": errors.tolist()}
        return found | {"seconds": seconds, "loglik": after}


def rows(n_rows):
    before = None
    for n, clusters in ((n_rows // 10, [False]), (n_rows, [False, True])):
        with tempfile.TemporaryDirectory() as folder:
            frame = simulated(n, **SHAPE)[0]
            for k, at in enumerate(np.array_split(np.arange(n), PARTITIONS)):
                frame.iloc[at].to_parquet(Path(folder, f"{k}.parquet"), index=False)
            del frame
            for on_cluster in clusters:
                job = json.dumps([folder, on_cluster])
                found = measured([sys.executable, __file__, "--child", job])
                gap = ""
                if on_cluster:
                    gaps = np.subtract(found["values"], before["values"])
                    gap = f"{np.std(gaps / np.hypot(found['mcse'], before['mcse'])):.2f}"
                yield {
                    "Rows": f"{n:,}",
                    "Where": "Two Dask workers" if on_cluster else "One process",
                    "Seconds": f"{found['seconds']:.1f}",
                    "Times the row above": f"{found['seconds'] / before['seconds']:.2f}"
                    if before
                    else "",
                    "Then `loglik`": f"{found['loglik']:.1f}",
                    "Peak MiB of a process": f"{found['mib']:.0f}",
                    "Sd of the gaps to the row above, in `mcse`": gap,
                }
                before = found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(run(*json.loads(arguments.child))))
    else:
        print_table(rows(arguments.rows))
