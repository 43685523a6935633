"""Time one peer in a subprocess: python -m evidence.benchmarks.peer NAME DATA.npz."""

import sys
import warnings

import numpy as np

from .timing import load_arrays, measure_min_time


def more_metrics_nri(y, old, new, **_):
    from more_metrics import bootstrap_nri

    return lambda: bootstrap_nri(y, old, new, [0.1, 0.3], n_resamples=1000, random_state=0)


def more_metrics_idi(y, old, new, **_):
    from more_metrics import bootstrap_idi

    return lambda: bootstrap_idi(y, old, new, n_resamples=1000, random_state=0)


def more_metrics_one_idi(y, old, new, **_):
    from more_metrics import idi

    return lambda: idi(y, old, new)


def rapidstats_auc(y, new, **_):
    from rapidstats import Bootstrap

    return lambda: Bootstrap(iterations=1000, seed=0).roc_auc(y.astype(bool), new)


def mlstatkit_delong(y, old, new, **_):
    from MLstatkit import Delong_test

    return lambda: Delong_test(y, old, new)


def lifelines_concordance(time, status, old, new, **_):
    """Compute both models' C-index. lifelines provides no standard error."""
    from lifelines.utils import concordance_index

    return lambda: [concordance_index(time, -risk, status) for risk in (old, new)]


def lifelines_refits(x, time, status, resamples, **_):
    """Return a loop that refits Cox models with and without the last column of x."""
    import pandas as pd
    from lifelines import CoxPHFitter

    data = pd.DataFrame(x).add_prefix("x").assign(time=time, status=status)

    def run_refits():
        for seed in range(int(resamples)):
            resample = data.sample(frac=1, replace=True, random_state=seed, ignore_index=True)
            for model_data in (resample.drop(columns=f"x{x.shape[1] - 1}"), resample):
                CoxPHFitter().fit(model_data, "time", "status")

    return run_refits


def statsmodels_refits(y, x, resamples, **_):
    """Return a loop that refits logistic models with and without the last column of x."""
    import statsmodels.api as sm

    terms, rng = sm.add_constant(x), np.random.default_rng(0)

    def run_refits():
        for _ in range(int(resamples)):
            rows = rng.integers(len(y), size=len(y))
            for columns in (terms[rows, :-1], terms[rows]):
                sm.GLM(y[rows], columns, family=sm.families.Binomial()).fit()

    return run_refits


def survival_cox(x, time, status, entry, site, **_):
    from survival.regression import coxph_fit

    return lambda: coxph_fit(entry + time, (status == 1).astype(np.int32), x, entry, site.astype(np.int32))


def comprisk_refits(x, time, status, resamples, **_):
    """Return a loop that refits Fine-Gray models with and without the last column of x."""
    from comprisk import FineGrayRegression

    def run_refits():
        for rows in np.random.default_rng(0).integers(len(time), size=(int(resamples), len(time))):
            for columns in (x[rows, :-1], x[rows]):
                FineGrayRegression().fit(columns, time=time[rows], event=status[rows])

    return run_refits


def dcurves_gap(y, new, thresholds, net_benefit, **_):
    """Return the maximum absolute difference between dcurves' curve and ``net_benefit``."""
    import pandas as pd
    from dcurves import dca

    curves = dca(pd.DataFrame({"y": y, "new": new}), "y", ["new"], thresholds=list(thresholds))
    return np.abs(curves.query("model == 'new'").net_benefit.to_numpy() - net_benefit).max()


if __name__ == "__main__":
    benchmark = globals()[sys.argv[1]](**load_arrays(sys.argv[2]))
    warnings.simplefilter("ignore")
    print(measure_min_time(benchmark) if callable(benchmark) else benchmark)
