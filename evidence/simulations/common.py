"""Shared simulation helpers: population values, repetition and table output."""

from functools import cache

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from tests import oracles, simulated


class Population:
    """Two million simulated rows, whose measures are used as the true values."""

    def __init__(self, rate, effect, equal):
        self.y, self.old, self.new = simulated.make_cohort(2_000_000, 1, rate, effect, equal)
        self._sorted_risks = {
            (name, label): np.sort(getattr(self, name)[self.y == label]) for name in ("old", "new") for label in (0, 1)
        }

    def compute_rates(self, model, cutoff):
        """Return sensitivity and specificity."""
        events, nonevents = self._sorted_risks[model, 1], self._sorted_risks[model, 0]
        return 1 - events.searchsorted(cutoff) / len(events), nonevents.searchsorted(cutoff) / len(nonevents)

    def compute_youden(self, model, cutoff):
        return sum(self.compute_rates(model, cutoff)) - 1


@cache
def get_population(rate, effect, equal=False):
    return Population(rate, effect, equal)


@cache
def compute_true_values(rate, effect, cutoffs, equal=False):
    cohort = get_population(rate, effect, equal)
    return oracles.compute_all_measures(cohort.y, cohort.old, cohort.new, list(cutoffs))


def covers(interval, value):
    """Return 1 if ``interval`` contains ``value``, 0 if not, and NaN if it is missing."""
    low, high = interval
    return np.nan if np.isnan(low) else float(low <= value <= high)


def shows_improvement(interval):
    return np.nan if np.isnan(interval[0]) else float(interval[0] > 0)


def _run_chunk(trial, seeds, arguments):
    return [trial(np.random.default_rng([7, seed]), *arguments) for seed in seeds]


def simulate_percentages(trial, repeats, *arguments):
    """Return the mean of each entry of ``trial(rng, *arguments)``, in percent."""
    chunks = np.array_split(np.arange(repeats), 8)
    chunk_results = Parallel(-1)(delayed(_run_chunk)(trial, seeds, arguments) for seeds in chunks)
    return 100 * pd.DataFrame([row for chunk in chunk_results for row in chunk]).mean()


def print_table(title, rows, names):
    """Print rows, given by scenario, as a Markdown table."""
    table = pd.DataFrame(list(rows.values())).round(1)
    labels = pd.DataFrame(list(rows), columns=names).astype(str)
    text = pd.concat([labels, table], axis=1).to_markdown(index=False).replace("nan", "  -")
    print(f"**{title}**\n\n{text}\n", flush=True)
