"""Reduced-cost fixing against one solve of the whole program."""

import math
import random

import pytest

from workbench.planning.search import milp


def knapsack(seed):
    """One option of each decision, at least cost within a weight. Some seeds leave no room at all."""
    rng, program = random.Random(seed), milp.LinearProgram()
    costs, weights = [], []
    for _ in range(5):
        options = [(program.indicator(is_binary=True), rng.uniform(1, 10)) for _ in range(6)]
        program.equal([(option, 1) for option, _ in options], constant=1)
        weights += options
        costs += [(option, 100 / weight + rng.uniform(0, 10)) for option, weight in options]
    program.at_most(weights, constant=rng.uniform(5, 45))
    return program, costs


@pytest.mark.parametrize("seed", range(12))
def test_fixing_costly_variables_keeps_the_optimum(seed, monkeypatch):
    program, costs = knapsack(seed)
    whole = program.minimize(costs, {}, [], 60)
    monkeypatch.setattr(milp, "_PRESOLVED_VARIABLES", 0)
    fixed = program.minimize(costs, {}, [], 60)
    assert fixed.is_proved and fixed.bound == pytest.approx(whole.bound)
    assert fixed.values == (None if whole.values is None else pytest.approx(whole.values, abs=1e-6))


def test_a_solve_that_denies_the_first_solution_is_repeated_without_presolving(monkeypatch):
    program, costs = knapsack(18)
    whole, among, solves = program.minimize(costs, {}, [], 60), milp._Solver.among, []

    def faulty(solver, variables, *, presolve=True):
        is_wrong = presolve and solves
        solves.append(milp.MilpResult(None, math.inf, True) if is_wrong else among(solver, variables))
        return solves[-1]

    monkeypatch.setattr(milp, "_PRESOLVED_VARIABLES", 0)
    monkeypatch.setattr(milp, "_FIRST_MARGIN", 0.01)
    monkeypatch.setattr(milp._Solver, "among", faulty)
    fixed = program.minimize(costs, {}, [], 60)
    assert whole.bound < solves[0].bound < math.inf
    assert fixed.is_proved and fixed.values == pytest.approx(whole.values, abs=1e-6)


def test_out_of_time_nothing_is_claimed(monkeypatch):
    monkeypatch.setattr(milp, "_PRESOLVED_VARIABLES", 0)
    program, costs = knapsack(0)
    rushed = program.minimize(costs, {}, [], 0)
    assert not rushed.is_proved and rushed.bound <= program.minimize(costs, {}, [], 60).bound
