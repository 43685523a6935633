"""Error rates by simulation: python -m evidence.simulations [part ...] [--repeats N]."""

import argparse
from functools import partial

from . import (
    censoring,
    coverage,
    diagnostic,
    estimators,
    in_sample,
    likelihood_ratio,
    model_kinds,
    operating_point,
    penalised,
    pitfalls,
    planning,
    sampling_designs,
    screening,
    subgroups,
)

PARTS = {
    "chosen-cutoff": pitfalls.simulate_selected_cutoff,
    "operating-point": operating_point.main,
    "few-moves": pitfalls.simulate_sparse_reclassification,
    "in-sample": in_sample.main,
    "regressions": partial(estimators.print_report, estimators.REGRESSION_SCENARIOS),
    "cross-validation": partial(estimators.print_report, estimators.CROSS_VALIDATION_SCENARIOS),
    "robustness": partial(estimators.print_report, estimators.ROBUSTNESS_SCENARIOS),
    "large-models": partial(estimators.print_report, estimators.LARGE_SCENARIOS),
    "slope-by-seed": estimators.simulate_slope_by_seed,
    "likelihood-ratio": likelihood_ratio.main,
    "coverage": coverage.main,
    "planning": planning.main,
    "diagnostic": diagnostic.main,
    "censoring": censoring.main,
    "subgroups": subgroups.main,
    "false-discoveries": screening.main,
    "penalised-score": penalised.main,
    "model-kinds": model_kinds.main,
    "sampling-designs": sampling_designs.main,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--repeats", type=int, default=1000)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.repeats)
