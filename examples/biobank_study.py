"""Do proteins add to a published cardiovascular score? A complete study, on a SIMULATED biobank cohort.

It screens the proteins one at a time, and builds a lasso score from all of them. On held-out participants, it then
measures the change in C, the reclassification at age-specific cut-offs, and the events that treatment would prevent.
"""

import argparse

import numpy as np
import pandas as pd

import riskcompare as rc


def simulate_biobank(n_rows, n_proteins):
    """Ten proteins affect the hazard. All rise with age, are correlated in blocks of five, and are 2% missing."""
    rng = np.random.default_rng(0)
    age, is_male, risk_factors = rng.uniform(40, 70, n_rows), rng.random(n_rows) < 0.45, rng.normal(size=n_rows)
    blocks = rng.normal(size=(n_rows, n_proteins // 5 + 1))[:, np.arange(n_proteins) // 5]
    levels = 0.8 * rng.normal(size=blocks.shape) + 0.6 * blocks
    score = 0.06 * (age - 55) + 0.5 * risk_factors  # the linear predictor of a fictional published equation
    log_hazard = score + 0.5 * is_male + levels[:, :50:5] @ np.linspace(0.3, 0.1, 10) - 5.7
    event_time, censoring_time = rng.exponential(np.exp(-log_hazard)), rng.uniform(8, 14, n_rows)
    proteins = pd.DataFrame(levels + 0.02 * (age[:, None] - 55)).add_prefix("protein_")
    return proteins.mask(rng.random(proteins.shape) < 0.02).assign(
        age=np.where(age < 50, "under 50", "50 to 69"),
        sex=np.where(is_male, "male", "female"),
        published_score=score,
        years=np.minimum(event_time, censoring_time),
        event=event_time < censoring_time,
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=20_000)
parser.add_argument("--proteins", type=int, default=300, help="at least 50")
arguments = parser.parse_args()
cohort = simulate_biobank(arguments.rows, arguments.proteins)
proteins = cohort.filter(like="protein_").columns
print(f"SIMULATED cohort: {len(cohort):,} participants, {len(proteins):,} proteins. Time is in years.")

train, test = cohort[::2], cohort[1::2]
y_train, y_test = (rc.Survival(rows.years, rows.event, horizon=10) for rows in (train, test))
# The offset keeps the published coefficients. Each sex gets a baseline hazard from this cohort.
published = "~ offset(published_score) + strata(sex)"

print("\n== Each protein alone, in the training half ==\n")
print(rc.screen_markers(published, proteins, train, y_train, validation=(test, y_test)))

# The lasso gets every protein, and not only those that passed the screen: its cross-validation must see all selection.
with_proteins = rc.PenalisedRegression(published, proteins)
categories = rc.CutoffsByGroup("age", {"under 50": [0.025, 0.075], "50 to 69": [0.05, 0.1]})  # of 10-year risk
result = rc.compare_estimators(
    published,
    with_proteins,
    train,
    y_train,
    validation=(test, y_test),
    cutoffs=categories,
    names=("Published", "With proteins"),
)
print(f"\n== The protein score, in the training half ==\n\n{result.models.new}")
print(f"\n== Its gain, in the held-out half ==\n\n{result}")

# Treat the top category, with a drug that prevents a quarter of events.
risk_old, risk_new = result.models.old.predict_risk(test), result.models.new.predict_risk(test)
high_risk = rc.CutoffsByGroup(test.age, {"under 50": 0.075, "50 to 69": 0.1})
print("\n== Treating those at high 10-year risk, in the held-out half ==\n")
print(rc.estimate_impact(y_test, risk_old, risk_new, cutoff=high_risk, risk_reduction=0.25))
