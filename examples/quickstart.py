"""Does consolidation therapy improve the prediction of death in leukaemia?

The analysis of the tutorial by Li et al., in one call, and the figures that the tutorial prints.
"""

from sklearn.linear_model import LogisticRegression

import riskcompare as rc

data = rc.datasets.load_leukemia()


def fit_and_predict(columns):
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    return model.fit(data[columns], data["died"]).predict_proba(data[columns])


old = fit_and_predict(["wbc", "nodes"])
new = fit_and_predict(["wbc", "nodes", "consolidation"])

# Both models were fitted to these rows, and the new one has one more term.
result = rc.compare_models(data["died"], old, new, added_terms=1)
print(result)

# The result is corrected for optimism. The tutorial prints the apparent, uncorrected figures.
apparent = result.apparent
estimates = [measure.estimate for measure in (apparent.category_nri, apparent.diff_nri, apparent.idi)]
format_row = "{:<12}{:>9.3f}{:>14.3f}{:>16.3f}{:>7.3f}".format
print("Apparent      Cut-off  Category NRI  Continuous NRI    IDI")
print(format_row("riskcompare", *result.cutoffs, *estimates))
print(format_row("The tutorial", 0.825, 0.600, 1.167, 0.298))
print("The first two differ by one patient, and match if a white cell count of 62.2 is 62.5.")
