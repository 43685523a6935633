"""Does a marker add to a Cox model? A complete study, on SIMULATED hospital admissions.

The marker is C-reactive protein (CRP), and the outcome is death in hospital within 10 days. The
models are developed in one hospital and validated in others. It needs the `plot` extra.
"""

import argparse
from pathlib import Path

import riskcompare as rc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("marker_study"))
output_directory = parser.parse_args().output

# Age is a natural cubic spline with three knots. CRP's hazard ratio is for a doubling.
clinical_formula = "~ cr(age, df=3) + male"
models = {"Clinical": clinical_formula, "With CRP": clinical_formula + " + np.log2(crp)"}

cohorts = {}
for name, patients in rc.datasets.make_hospital_cohorts().items():
    time, status = patients["death_time"], patients["death_status"]
    # A discharged patient did not die in hospital: a competing event, not censoring.
    cohorts[name] = patients, rc.Survival(time, status, horizon=10, competing=2)

study = rc.validate(
    models,
    cohorts["development"],
    {"other hospitals": cohorts["other hospitals"]},
    cutoff=[0.1, 0.3],  # the risks at which care would change, fixed before seeing the data
    nan_policy="omit",  # patients without a CRP value are omitted from both models, and counted
)
internal = study.comparison("With CRP", "internal")
external = study.comparison("With CRP", "other hospitals")

# Individual spline coefficients are not interpretable, so they are omitted here.
terms = internal.models.new.coefficients.query("term in ['male', 'np.log2(crp)']")
hazard_ratios = terms.set_index(["cause", "term"])[["hazard_ratio", "ratio_low", "ratio_high"]]

print("SIMULATED DATA", "Development, corrected for optimism", internal, sep="\n\n")
print("\nHazard ratios with 95% intervals, for death (the event) and for discharge")
print(hazard_ratios.round(2))
print("\nOther hospitals", external, sep="\n\n")

output_directory.mkdir(parents=True, exist_ok=True)
study.table().to_csv(output_directory / "table.csv")
methods = study.methods(time_unit="days", subjects="simulated patients")
(output_directory / "methods.txt").write_text(methods, encoding="utf-8")
figure = external.plot(panels=["roc", "calibration", "decision_curve", "risks"])
figure.suptitle("Simulated data: death within 10 days, in other hospitals")
figure.savefig(output_directory / "figure.png", dpi=200)
print(f"\nThe paper's table, methods paragraph and figure are in {output_directory}")
