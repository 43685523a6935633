"""The paired difference, new minus old, of any single-model measure."""

from collections.abc import Callable, Iterator

import numpy as np

from ..arrays import Floats, stack_columns
from ..data.design import Weights
from ..data.scores import ScorePair, Scores
from ..inference.measure import Measure
from ..results import Difference, Estimate

MODEL_SLICES = (slice(1, None, 3), slice(2, None, 3))  # of quantities in (difference, old, new) triples


def build_difference(estimates: list[Estimate]) -> Difference:
    difference, old, new = estimates
    return Difference(**vars(difference), old=old, new=new)


def recompute_differences(value: Floats) -> Floats:
    """Recompute the difference in each (difference, old, new) triple of `value`."""
    _, old, new = value.reshape(-1, 3).T
    return stack_columns(new - old, old, new).ravel()


def stack_paired_optimism(old: Floats | None, new: Floats | None) -> Floats | None:
    """Return the rows (new - old, old, new), with None counted as 0; or None if both are None."""
    if old is None and new is None:
        return None
    old, new = np.broadcast_arrays(0.0 if old is None else old, 0.0 if new is None else new)
    return np.stack([new - old, old, new])


def _compute_influence(_: Scores, measure: Measure[Estimate]) -> Floats:
    (values,) = measure.iter_influence()
    return values


class PairedDifference(Measure[Difference]):
    """The difference in a scalar measure, followed by the old and the new model's values."""

    model_slices = MODEL_SLICES

    def __init__(self, measure_factory: Callable[[Scores], Measure[Estimate]], score_pair: ScorePair) -> None:
        self.design, self.identical = score_pair.design, score_pair.is_identical
        self.old, self.new = (score_pair.old.get_cached(measure_factory), measure_factory(score_pair.new))
        self._old_scores = score_pair.old
        (quantity,) = self.old.quantities
        self.quantities = (quantity.as_difference(), quantity, quantity)
        self.variance_spec = self.old.variance_spec

    def compute_value(self, weights: Weights) -> Floats:
        old, new = self.old.compute_value(weights)[..., 0], self.new.compute_value(weights)[..., 0]
        return stack_columns(new - old, old, new)

    def compute_estimate(self) -> Floats:
        (old,), (new,) = self.old.compute_estimate(), self.new.compute_estimate()
        return stack_columns(new - old, old, new)

    def compute_fold_weight(self, weights: Weights) -> Floats:
        return self.old.compute_fold_weight(weights)

    def iter_influence(self) -> Iterator[Floats]:
        old, (new,) = (self._old_scores.get_cached(_compute_influence, self.old), self.new.iter_influence())
        yield new - old
        yield old
        del old  # Reduce peak memory, which matters at ten million rows.
        yield new

    def recompute_derived_values(self, value: Floats) -> Floats:
        return recompute_differences(value)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        (old,), (old_variance,) = self.old.adjust_for_small_sample(value[1:2], variance[1:2], sizes)
        (new,), (new_variance,) = self.new.adjust_for_small_sample(value[2:], variance[2:], sizes)
        shift = (new - value[2]) - (old - value[1])
        added_variance = (old_variance - variance[1] + new_variance - variance[2]) / 2
        return stack_columns(value[0] + shift, old, new), stack_columns(
            variance[0] + added_variance, old_variance, new_variance
        )

    def build_result(self, estimates: list[Estimate]) -> Difference:
        difference, old, new = estimates
        return build_difference([difference, self.old.build_result([old]), self.new.build_result([new])])
