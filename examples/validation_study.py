"""A complete validation study, on SIMULATED hospital admissions.

The design follows Vaid et al. (2020, doi:10.2196/24018): XGBoost against logistic and LASSO
baselines, for death and critical events at 3, 5, 7 and 10 days, developed in one hospital and
validated internally, elsewhere and prospectively. None of the numbers is that study's.

It needs xgboost and the `plot` extra.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from scipy.stats import loguniform, randint, uniform
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import riskcompare as rc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--search", type=int, default=4, help="candidates per search (study: 5,000)")
parser.add_argument("--splits", type=int, default=10, help="random splits (study: 500)")
parser.add_argument("--horizons", type=int, nargs="+", default=[3, 5, 7, 10], help="in days")
parser.add_argument("--output", type=Path, default=Path("validation_study"))
args = parser.parse_args()


def split_features_and_outcomes(table):
    outcomes = {}
    for name in ("death", "critical"):
        time, status = table.pop(f"{name}_time"), table.pop(f"{name}_status")
        # A discharged patient did not die in hospital: a competing event, not censoring.
        outcomes |= rc.outcomes_at(time, status, horizons=args.horizons, name=name, competing=2)
    return table, outcomes


def make_random_search(model, **param_distributions):
    return RandomizedSearchCV(model, param_distributions, n_iter=args.search, scoring="f1", cv=3)


def make_imputing_pipeline(model):
    steps = rc.BlankOutliers(), rc.DropMissing(), StandardScaler(), KNNImputer(n_neighbors=5)
    return make_pipeline(*steps, model)


lasso = make_random_search(
    LogisticRegression(solver="saga", tol=1e-3, max_iter=500, l1_ratio=1), alpha=loguniform(0.1, 10)
)
boosted = make_random_search(
    XGBClassifier(n_estimators=80, max_bin=64, n_jobs=1),
    max_depth=randint(2, 4),
    learning_rate=loguniform(0.04, 0.15),
    subsample=uniform(0.6, 0.4),
)
models = {
    "logistic": make_imputing_pipeline(LogisticRegression(alpha=0)),
    "LASSO": make_imputing_pipeline(lasso),
    "XGBoost": make_pipeline(rc.BlankOutliers(), boosted),
}

cohorts = {name: split_features_and_outcomes(table) for name, table in rc.datasets.make_hospital_cohorts().items()}
development = cohorts.pop("development")
study = rc.validate(models, development, cohorts, internal=args.splits, n_jobs=-1)

print("SIMULATED DATA", study.cohort_table().T.to_string(), study, sep="\n\n")

# Attribute XGBoost's improvement to features, on rows that neither model was fitted to.
outcome = f"death by {max(args.horizons)}"
X, outcomes = cohorts["other hospitals"]
old, new = (study.estimators[name, outcome] for name in ("logistic", "XGBoost"))
explanation = rc.explain_improvement(old, new, X, outcomes[outcome], max_background=50)
print(f"\nXGBoost against logistic in other hospitals: {outcome} days", explanation, sep="\n")

figure, axes = plt.subplots(1, 3, figsize=(17, 6), layout="constrained")
study.plot(axes[0], outcome=outcome)
explanation.new.plot(axes[1])
explanation.plot(axes[2])
figure.suptitle(f"Simulated data, {outcome} days: AUC, XGBoost's SHAP values, and its gain")
args.output.mkdir(parents=True, exist_ok=True)
figure.savefig(args.output / "study.png")
study.to_frame().to_csv(args.output / "performance.csv", index=False)
study.differences().to_csv(args.output / "differences.csv", index=False)
study.table().to_csv(args.output / "table.csv")
methods = study.methods(time_unit="days", subjects="simulated patients")
(args.output / "methods.txt").write_text(methods, encoding="utf-8")
