"""Training on a LocalCluster of two one-thread workers.

python -m benchmarks.cluster speed [--rows N] [--libraries ...]   beside one process and the peers
python -m benchmarks.cluster write FOLDER [--rows N]              Parquet files, for the next
python -m benchmarks.cluster memory FOLDER                        the peak of a fit to them
"""

import argparse
import pickle
import socket
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import fastboost
import fastboost.dask
from benchmarks import libraries
from benchmarks.suite.tables import MATCHED, dense
from fastboost.dask.placement import Workers

HOST, N_WORKERS, N_FEATURES = "127.0.0.1", 2, 28
PARTITION_ROWS = 500_000


@contextmanager
def connected(**options):
    cluster = LocalCluster(
        n_workers=N_WORKERS,
        threads_per_worker=1,
        host=HOST,
        dashboard_address=None,
        worker_dashboard_address=f"{HOST}:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{HOST}:0"},
        **options,
    )
    with cluster, Client(cluster) as client:
        yield client


def ours(client):
    return fastboost.dask.GradientBoostingClassifier(**MATCHED, client=client)


def xgboost(client):
    from xgboost.collective import Config
    from xgboost.dask import DaskXGBClassifier

    settings = libraries.xgboost("Classifier", MATCHED["max_leaf_nodes"], 1).get_params()
    model = DaskXGBClassifier(**settings, coll_cfg=Config(tracker_host_ip=HOST))
    model.client = client
    return model


def lightgbm(client):
    from lightgbm.dask import DaskLGBMClassifier

    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(N_WORKERS)]
        machines = ",".join(f"{HOST}:{server.getsockname()[1]}" for server in servers)
    # Its defaults are the matched settings.
    return DaskLGBMClassifier(client=client, machines=machines, verbose=-1)


LIBRARIES = {"fastboost": ours, "xgboost": xgboost, "lightgbm": lightgbm}


def seconds_to_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def traffic(model, X, y):
    """For each tree: round trips, and bytes from and to one worker."""
    seen, ask = Counter(), Workers._ask

    async def counted(self, link, requests):
        sent = len(pickle.dumps((self._journal[link.n_applied :], requests)))
        answer = await ask(self, link, requests)
        seen.update(
            {"round trips": 1, "bytes from": sum(a.nbytes for a in answer), "bytes to": sent}
        )
        return answer

    with mock.patch.object(Workers, "_ask", counted):
        model.fit(X, y)
    return {name: round(total / N_WORKERS / model.n_iter_, 1) for name, total in seen.items()}


def speed(n_rows, names, n_repeats):
    X, X_test, y, y_test = dense(n_rows, N_FEATURES)
    local = fastboost.GradientBoostingClassifier(**MATCHED, n_jobs=N_WORKERS)
    with connected() as client:
        rows = client.persist([da.from_array(a, (PARTITION_ROWS, *a.shape[1:])) for a in (X, y)])
        wait(rows)
        client.rebalance()
        fits = {"one process": (local, X, y)}
        fits |= {name: (LIBRARIES[name](client), *rows) for name in names}
        for model, *table in fits.values():  # compile, import, or load what was compiled
            model.set_params(n_estimators=2).fit(*table).set_params(n_estimators=100)
        times = [[seconds_to_fit(*fit) for fit in fits.values()] for _ in range(n_repeats)]
        medians = dict(zip(fits, map(statistics.median, zip(*times, strict=True)), strict=True))
        for name, (model, *_) in fits.items():
            test = X_test if model is local else da.from_array(X_test)
            loss = log_loss(y_test, np.asarray(model.predict_proba(test)))
            ratio = medians[name] / medians["one process"]
            print(f"{name:12}{medians[name]:7.2f} s{ratio:6.2f}x   loss {loss:.5f}")
        if "fastboost" in names:
            print(traffic(*fits["fastboost"]))


def write_parquet(folder, n_rows):
    """Each file has the same rows with other noise, as so many would not fit in memory."""
    X, _, y, _ = dense(PARTITION_ROWS, N_FEATURES)
    folder.mkdir(parents=True)
    for k in range(n_rows // PARTITION_ROWS):
        noise = np.random.default_rng(k).standard_normal(X.shape, np.float32) / 20
        frame = pd.DataFrame(X + noise).add_prefix("x").assign(target=y)
        frame.to_parquet(folder / f"part.{k}.parquet", compression=None, use_dictionary=False)


def memory(folder):
    """The peak of the resident memory of this process and all its children, added up."""
    me, peak, done = psutil.Process(), 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.1):
            peak = max(peak, sum(p.memory_info().rss for p in [me, *me.children(recursive=True)]))

    with connected(memory_limit="3GB") as client, ThreadPoolExecutor(1) as pool:
        watching, table = pool.submit(watch), dd.read_parquet(folder)
        try:
            seconds = seconds_to_fit(ours(client), table, "target")
        finally:
            done.set()
        watching.result()
    print(f"{seconds:.0f} s, peak {peak / 1e9:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "write", "memory"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if given.what == "speed":
        speed(given.rows or 5_000_000, given.libraries, given.repeats)
    elif given.what == "write":
        write_parquet(given.folder, given.rows or 50_000_000)
    else:
        memory(given.folder)


if __name__ == "__main__":
    main()
