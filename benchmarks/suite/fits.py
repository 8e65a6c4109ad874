"""Time, memory and held-out loss, for asv to follow across commits."""

from typing import ClassVar

from sklearn.metrics import log_loss

import fastboost

from .tables import MATCHED, dense


class _Fit:
    param_names: ClassVar = ["shape"]
    timeout = 300

    def setup_cache(self):
        """Compile in another process, whose memory no benchmark counts."""
        X, _, y, _ = dense(70_000, 20)
        self.make().fit(X, y).predict_proba(X)

    def setup(self, shape):
        self.X, self.X_test, self.y, self.y_test = dense(*map(int, shape.split(" x ")))
        self.model = self.make().fit(self.X, self.y)

    def time_fit(self, shape):
        self.make().fit(self.X, self.y)

    def time_predict(self, shape):
        self.model.predict_proba(self.X_test)

    def peakmem_fit(self, shape):
        self.make().fit(self.X, self.y)

    def track_log_loss(self, shape):
        return log_loss(self.y_test, self.model.predict_proba(self.X_test))

    track_log_loss.unit = "log loss"


class GradientBoosting(_Fit):
    params: ClassVar = ["10000 x 20", "500000 x 28", "20000 x 500"]

    def setup_cache(self):  # asv runs each definition once
        super().setup_cache()

    def make(self):
        return fastboost.GradientBoostingClassifier(**MATCHED, n_jobs=2)


class AdaBoost(_Fit):
    params: ClassVar = ["2000 x 500", "500000 x 28"]

    def make(self):
        return fastboost.AdaBoostClassifier(n_estimators=500, n_jobs=2)


def timeraw_compile_fit_and_predict():
    script = """
    import fastboost, numpy
    X = numpy.random.default_rng(0).normal(size=(1000, 5))
    fastboost.GradientBoostingClassifier().fit(X, X[:, 0] > 0).predict(X)
    """
    empty_cache = """
    import os, tempfile
    folder = tempfile.TemporaryDirectory()
    os.environ["NUMBA_CACHE_DIR"] = folder.name
    """
    return script, empty_cache


timeraw_compile_fit_and_predict.repeat = 2
timeraw_compile_fit_and_predict.timeout = 300
