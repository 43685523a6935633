"""The BFGS method, batched over concave problems whose information matrices are approximately known.

An iteration needs only the gradient, whose cost does not grow with the square of the number of terms. There is no
line search, so the caller must use Newton's method for a problem that does not converge.

References
----------
Nocedal and Wright (2006). Numerical Optimization, 2nd edition, section 6.1. Springer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, dot

_MAX_STEPS = 15  # Under separation the gain about halves with each step, so it does not reach the tolerance.
_MAX_CHANGE = 2.0  # in a linear predictor; a longer step lets an outlier dominate the gradient


class Solution(NamedTuple):
    """One row per problem. A problem that did not converge has a `maximum` of NaN."""

    maximum: Floats
    point: Floats  # the last point at which the gradient was evaluated, one step before `maximum`
    gradient: Floats
    inverse: Floats  # the approximate inverse information at `point`


def maximise_bfgs(
    compute_gradient: Callable[[Floats, Ints], Floats],
    point: Floats,
    gradient: Floats,
    inverse: Floats,
    tolerance: float,
    max_values: Floats | None = None,
) -> Solution:
    """Iterate from ``point``, shape (problems, terms), with its ``gradient`` and approximate ``inverse`` information.

    ``compute_gradient(points, indices)`` returns the gradients of the problems at ``indices``. ``max_values`` is
    the largest absolute value of each problem's last term: a step then changes its product by a limited amount.
    The last step is applied when its squared length, in standard errors, is at most ``tolerance``.
    """
    point, gradient, inverse = point.copy(), gradient.copy(), inverse.copy()
    for n_steps in range(_MAX_STEPS + 1):
        steps = np.matvec(inverse, gradient)
        gain = np.abs(dot(steps, gradient))
        active = np.flatnonzero(gain > tolerance)
        if n_steps == _MAX_STEPS or not len(active):
            break
        step: Floats = steps[active]
        if max_values is not None:
            step /= np.maximum(np.abs(step[:, -1]) * max_values[active] / _MAX_CHANGE, 1)[:, None]
        point[active] += step
        change = gradient[active] - compute_gradient(point[active], active)
        gradient[active] -= change
        scaled_step = (step / dot(step, change)[:, None])[..., None]
        projection = np.eye(point.shape[1]) - scaled_step * change[:, None]
        inverse[active] = projection @ inverse[active] @ projection.mT + scaled_step * step[:, None]
    return Solution(np.where(gain[:, None] <= tolerance, point + steps, np.nan), point, gradient, inverse)
