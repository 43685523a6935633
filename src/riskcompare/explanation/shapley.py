"""Shapley values: each player's marginal contribution, averaged over all permutations.

With p players and the payoff v, player j's value is the sum over coalitions S without j of

    |S|! (p - |S| - 1)! / p!  *  (v(S and j) - v(S))

References
----------
Lundberg and Lee (2017). A unified approach to interpreting model predictions. NeurIPS 30.
"""

import math

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..parallel import track_progress
from .game import CoalitionGame

_MAX_ALWAYS_EXACT_PLAYERS = 6  # 64 coalitions cost as much as one permutation of 32 players.
_MIN_TRIALS = 50  # Random coalitions to test before a column is classed as unused.


def _compute_exact_values(game: CoalitionGame, players: Ints, background_row: int, is_inactive: Bools) -> Floats:
    p = len(players)
    members = (np.arange(2**p)[:, None] >> np.arange(p)) % 2 == 1
    coalitions = np.tile(is_inactive, (2**p, 1))
    coalitions[:, players] = members
    payoff = game.compute_payoffs(coalitions, background_row)
    weight = np.array([1 / (p * math.comb(p - 1, size)) for size in range(p)])
    values = np.empty((len(payoff), p))
    for j, is_member in enumerate(members.T):
        gain = payoff[:, is_member] - payoff[:, ~is_member]
        values[:, j] = gain @ weight[members[~is_member].sum(axis=1)]
    return values


def _compute_permutation_values(
    game: CoalitionGame, players: Ints, background_row: int, is_inactive: Bools, ranks: Ints
) -> Floats:
    """Return each player's mean marginal contribution in a permutation and in its reverse.

    ``ranks`` is each player's index in the permutation. The pair is exact for pairwise
    interactions.
    """
    p = len(players)
    is_member = ranks < np.arange(1, p)[:, None]
    coalitions = np.tile(is_inactive, (2 * (p - 1), 1))
    coalitions[:, players] = np.concatenate([is_member, ~is_member])
    joining, leaving = np.hsplit(game.compute_payoffs(coalitions, background_row), 2)
    full_payoff, empty_payoff = game.risks[: len(joining), None], game.risks[background_row]
    gain = np.diff(joining, prepend=empty_payoff, append=full_payoff)
    loss = -np.diff(leaving, prepend=full_payoff, append=empty_payoff)
    return (gain + loss)[:, ranks] / 2


def _bisect_active_columns(game: CoalitionGame, background_row: int, coalition: Bools, candidates: Ints) -> list[int]:
    """Return the ``candidates`` whose coalition membership changes a risk, found by bisection."""

    def toggle_columns(start: Bools, columns: Ints) -> Bools:
        end = start.copy()
        end[columns] ^= True
        return end

    payoff = game.compute_payoffs(np.array([coalition, toggle_columns(coalition, candidates)]), background_row)
    if np.abs(np.diff(payoff)).max() <= game.rounding_tolerance:
        return []
    if len(candidates) == 1:
        return [candidates[0]]
    first_half, second_half = np.array_split(candidates, 2)
    active_columns = _bisect_active_columns(game, background_row, coalition, first_half)
    return active_columns + _bisect_active_columns(
        game, background_row, toggle_columns(coalition, first_half), second_half
    )


def _find_active_columns(game: CoalitionGame, background: Ints, rng: np.random.Generator) -> Ints:
    """Return the columns that the model uses. A permutation costs their number times X's width.

    Testing the empty coalition on every background row ensures that the values still sum to each
    risk. Random coalitions detect the columns that act only through interactions.
    """
    input_columns = candidates = np.unique(game.source_columns)
    if len(input_columns) <= _MAX_ALWAYS_EXACT_PLAYERS:
        return input_columns
    n_columns = game.shape[1]
    trials = [(background_row, np.zeros(n_columns, dtype=bool)) for background_row in background]
    for background_row in np.resize(background, max(len(background), _MIN_TRIALS)):
        trials.append((background_row, rng.random(n_columns) < 0.5))
    for background_row, coalition in trials:
        while len(candidates) and (
            active_columns := _bisect_active_columns(game, background_row, coalition, candidates)
        ):
            candidates = np.setdiff1d(candidates, active_columns)
    return np.setdiff1d(input_columns, candidates)


def compute_shapley_values(
    game: CoalitionGame, background: Ints, min_permutations: int, seed: int
) -> tuple[Floats, bool]:
    """Return the Shapley values of X, averaged over the background, and whether they are exact.

    Permutations are drawn independently per background row, which averages over them at no cost.
    """
    trial_rng, permutation_rng = np.random.default_rng(seed).spawn(2)
    players, values = _find_active_columns(game, background, trial_rng), np.zeros(game.shape)
    p, is_inactive = len(players), ~np.isin(np.arange(game.shape[1]), players)
    n_repeats = math.ceil(min_permutations / len(background))
    exact = p <= _MAX_ALWAYS_EXACT_PLAYERS or 2**p <= n_repeats * (2 * p + 1)
    background_rows = background if exact else background.repeat(n_repeats)
    total = np.zeros((game.shape[0], p))
    for background_row in track_progress(background_rows, len(background_rows), game.name):
        if exact:
            total += _compute_exact_values(game, players, background_row, is_inactive)
        else:
            total += _compute_permutation_values(
                game, players, background_row, is_inactive, permutation_rng.permutation(p)
            )
    values[:, players] = total / len(background_rows)
    # Rounding error must not give a nonzero value to a feature that the model ignores.
    values[:, np.abs(values).max(axis=0) <= game.rounding_tolerance] = 0
    return values, exact
