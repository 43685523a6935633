"""Draw the README's figure from simulated data: python examples/readme_figure.py"""

from pathlib import Path

import numpy as np
from scipy.special import expit

import riskcompare as rc

rng = np.random.default_rng(0)
clinical, marker = rng.normal(size=(2, 2000))
risk_old = expit(-1.5 + 0.9 * clinical)
risk_new = expit(-1.7 + clinical + 0.9 * marker)
y = rng.random(2000) < risk_new

result = rc.compare_models(y, risk_old, risk_new, cutoffs=[0.1, 0.3], names=("Clinical", "Clinical + marker"))
figure = result.plot()
figure.suptitle(f"Simulated data. {figure.get_suptitle()}", fontsize=8)
figure.savefig(Path(__file__).resolve().parents[1] / "docs" / "comparison.png", dpi=120)
