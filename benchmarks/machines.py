"""Many cores and a GPU: fastboost beside LightGBM and XGBoost, under the matched settings."""

import argparse
import statistics
import time
import warnings
from functools import partial

from sklearn.metrics import log_loss

from benchmarks import libraries
from benchmarks.compare import versions
from benchmarks.suite.tables import dense
from fastboost.jit import thread_count

_SECONDS_FOR_REPEATS = 1.5
_WARM_UP_ROWS = 70_000
PEERS = libraries.lightgbm, libraries.lightgbm_quantized, libraries.xgboost


def seconds(work):
    """The median of up to five runs."""
    times = []
    while sum(times) < _SECONDS_FOR_REPEATS and len(times) < 5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fit_seconds(model, X, y):
    model.fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS])
    return seconds(partial(model.fit, X, y))


def show(n_rows, what, taken, rest=""):
    print(f"{n_rows:>11,}  {what:36}{taken:9.3f} s  {rest}", flush=True)


def cores(parts, sizes, n_threads):
    X, X_test, y, y_test = parts
    counts = sorted({min(2**k, n_threads) for k in range(n_threads.bit_length() + 1)})
    for n_rows in sizes:
        for count in counts[-3:] if n_rows > 2_000_000 else counts:
            model = libraries.fastboost("Classifier", 31, count)
            ours = fit_seconds(model, X[:n_rows], y[:n_rows])
            loss = log_loss(y_test, model.predict_proba(X_test))
            show(n_rows, f"fastboost, {count} threads", ours, f"loss {loss:.4f}")
        for make in PEERS:
            model = make("Classifier", 31, n_threads)
            theirs = seconds(partial(model.fit, X[:n_rows], y[:n_rows]))
            loss = log_loss(y_test, model.predict_proba(X_test))
            rest = f"loss {loss:.4f}  {theirs / ours:.1f}x ours"
            show(n_rows, f"{make.__name__}, {n_threads} threads", theirs, rest)


def gpu(parts, sizes, n_threads):
    import cupy
    import xgboost

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    makers = {"fastboost": libraries.fastboost}
    if xgboost.build_info()["USE_CUDA"]:
        makers["xgboost"] = libraries.xgboost
    _, X_test, _, y_test = parts
    for n_rows in sizes:
        on_host = parts[0][:n_rows], parts[2][:n_rows]
        tables = {"NumPy": on_host, "CuPy": tuple(map(cupy.asarray, on_host))}
        for name, make in makers.items():
            for container, n_leaves in ("NumPy", 255), ("NumPy", 31), ("CuPy", 31):
                model = make("Classifier", n_leaves, n_threads).set_params(device="cuda")
                taken = fit_seconds(model, *tables[container])
                loss = log_loss(y_test, model.predict_proba(X_test))
                show(n_rows, f"{name}, {container}, {n_leaves} leaves", taken, f"loss {loss:.4f}")
            for device, container in ("cuda", "CuPy"), ("cuda", "NumPy"), ("cpu", "NumPy"):
                predict = partial(
                    model.set_params(device=device).predict_proba, tables[container][0]
                )
                predict()
                show(n_rows, f"{name} predicts, {container} on {device}", seconds(predict))
        for device in "cuda", "cpu":
            model = libraries.fastboost_stumps("Classifier", 2, n_threads).set_params(device=device)
            show(n_rows, f"500 stumps on {device}", fit_seconds(model, *on_host))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=["cores", "gpu"], default=["cores", "gpu"])
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--threads", type=int, default=thread_count(None))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{arguments.threads} threads, 28 columns,", ", ".join(versions()))
    parts = dense(max(arguments.rows), 28)
    for group in arguments.groups:
        {"cores": cores, "gpu": gpu}[group](parts, arguments.rows, arguments.threads)


if __name__ == "__main__":
    main()
