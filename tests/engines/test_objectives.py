"""The allocations that a solver works out."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.sparse import csr_array

import flowmodel as fm
from flowmodel.allocation import fair, packing, prices
from flowmodel.allocation.fair import AlphaFair, Proportional
from flowmodel.allocation.linear import MaxThroughput, MinMakespan
from flowmodel.allocation.objective import Contest
from flowmodel.errors import SolverError, TooLargeError
from flowmodel.scenario.pipeline import problem_of

STAR = {"kind": "leaf-spine", "leaves": 1, "spines": 1, "hosts_per_leaf": 8}


def flows(*listed):
    return {"kind": "flows", "flows": [{"src": a, "dst": b, "size": size} for a, b, size in listed]}


def two_links(allocation):
    """The first flow shares its sender's link with the second, and its receiver's with the third."""
    workload = flows((0, 1, "1GB"), (0, 2, "1GB"), (3, 1, "1GB"))
    return fm.Scenario(fabric=STAR, allocation=allocation, workload=workload)


def random_contest(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(5, 30), rng.integers(3, 12)
    uses = rng.random((n, m)) < 0.25
    uses[np.arange(n), rng.integers(m, size=n)] = True
    matrix = (uses * rng.choice([0.25, 1.0], uses.shape))[:, uses.any(axis=0)]
    capacity = rng.choice([12.5e9, 50e9], matrix.shape[1])
    ones = np.ones(n)
    return Contest(csr_array(matrix), capacity, ones, rng.uniform(1e6, 1e9, n), np.arange(n), ones, 0 * ones)


@pytest.mark.parametrize(
    ("allocation", "share"),
    [
        ("max-min", 1 / 2),
        ("proportional", 1 / 3),
        ("max-throughput", 0),
        ("min-makespan", 1 / 2),
        # x^-a = 2 (1 - x)^-a, so x = 1 / (1 + 2^(1/a))
        *(({"kind": "alpha-fair", "alpha": a}, 1 / (1 + 2 ** (1 / a))) for a in (0.05, 0.5, 2, np.pi, 50)),
    ],
)
def test_the_long_flow_gets_its_known_share(allocation, share):
    rates = fm.steady_state(two_links(allocation)).flows.rate_gbps / 400
    assert_allclose(rates, [share, 1 - share, 1 - share], rtol=1e-9, atol=1e-12)


def test_a_starved_flow_runs_when_the_others_have_ended():
    assert_allclose(fm.run(two_links("max-throughput")).flows.finish_s, [0.04, 0.02, 0.02])
    assert_allclose(fm.run(two_links("proportional")).flows.finish_s, [0.04, 0.03, 0.03])


def test_min_makespan_favours_the_flow_that_would_end_last(run):
    # h0 has 4 GB to send. Under max-min both its flows get a quarter for 20 ms, beside three others each,
    # so its link is half idle and it ends 10 ms late.
    others = ((sender, receiver, "250MB") for sender in (3, 4, 5) for receiver in (1, 2))
    workload = flows((0, 1, "2GB"), (0, 2, "2GB"), *others, (6, 7, "1GB"))
    assert run(fabric=STAR, workload=workload).makespan_s == pytest.approx(0.09)
    best = run(fabric=STAR, allocation="min-makespan", workload=workload)
    assert best.makespan_s == pytest.approx(0.08)
    assert best.flows.finish_s.iloc[-1] == pytest.approx(0.02)  # spare capacity is not left idle
    assert any("does not foresee" in note for note in best.assumptions)


@pytest.mark.parametrize("seed", range(6))
def test_linear_objectives_match_a_plain_linear_program(seed):
    contest = random_contest(seed)
    use = contest.matrix.toarray().T * (1e9 / contest.capacity[:, None])
    most = -linprog(-np.ones(use.shape[1]), use, np.ones(len(use))).fun * 1e9
    assert MaxThroughput().rates(contest).sum() == pytest.approx(most, rel=1e-7)
    rates = MinMakespan().rates(contest)
    assert (contest.left / rates).max() == pytest.approx((use @ contest.left).max() / 1e9, rel=1e-7)
    assert (use @ rates <= 1e9 * (1 + 1e-7)).all()


@pytest.mark.parametrize("alpha", [0.3, 1, 4])
@pytest.mark.parametrize("seed", range(4))
def test_no_feasible_change_improves_fair_rates(seed, alpha):
    """Kelly's condition: the sum of (other - x) / x^alpha is at most 0 for any feasible rates."""
    contest = random_contest(seed)
    x = AlphaFair(alpha=alpha).rates(contest) / 1e9
    use, gradient = contest.matrix.toarray().T * (1e9 / contest.capacity[:, None]), (x / x.min()) ** -alpha
    assert (use @ x <= 1 + 1e-9).all()
    assert -linprog(-gradient, use, np.ones(len(use))).fun == pytest.approx(gradient @ x, rel=1e-6)


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_fair_rates_match_cvxpy(seed, alpha):
    contest = random_contest(seed)
    x = cp.Variable(contest.rows.size)
    utility = cp.log(x) if alpha == 1 else cp.power(x, 1 - alpha) / (1 - alpha)
    cp.Problem(cp.Maximize(cp.sum(utility)), [contest.matrix.T @ x <= contest.capacity / 1e10]).solve(
        "CLARABEL"
    )
    assert_allclose(AlphaFair(alpha=alpha).rates(contest) / 1e10, x.value, rtol=2e-3)


@pytest.mark.parametrize("alpha", [0.05, 0.5, 1, 8, 50])
@pytest.mark.parametrize("blur", [0, 1e-6, 1])
def test_prices_prove_the_rates_from_any_start(alpha, blur):
    """There are more columns than rows, and without much blur they are dependent or nearly so."""
    rng = np.random.default_rng(7)
    for n_rows in (3, 6, 40):
        uses = (rng.random((n_rows, 60)) < 0.2) | np.eye(n_rows, 60, dtype=bool)
        use = (uses * (1 + blur * rng.random(uses.shape)))[:, uses.any(axis=0)]
        worth, answers = rng.choice([1.0, 8.0], n_rows), []
        for price in (np.zeros(use.shape[1]), 10 ** rng.uniform(-6, 6, use.shape[1])):
            answers.append(x := prices.fair_rates(csr_array(use), worth, float(alpha), price))
            assert_allclose(worth * x**-alpha, use @ price, rtol=1e-10)
            assert (x @ use).max() <= 1 + 2e-12 and price.min() >= 0
            assert_allclose((x @ use)[price > 0], 1, rtol=2e-12)
        assert_allclose(*answers, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
def test_neither_warm_starts_nor_classes_change_a_run(routing, run, monkeypatch):
    def finish():
        workload = [{"kind": "poisson", "load": 0.8, "flows": 20}, {"kind": "permutation", "size": "1MB"}]
        failures = [{"random_cables": 0.1, "capacity": 0.5, "at": "20us"}]
        keys = {"routing": routing, "allocation": "proportional", "workload": workload, "failures": failures}
        return run(fabric={"kind": "fat-tree", "k": 4}, **keys).flows.finish_s

    warm, solve = finish(), fair._fair_rates
    monkeypatch.setattr(fair, "MOST_COUPLED", 0)
    assert_allclose(finish(), warm, rtol=1e-8)
    monkeypatch.setattr(fair, "_fair_rates", lambda contest, a: solve(contest._replace(log_prices=None), a))
    assert_allclose(finish(), warm, rtol=1e-8)


def test_a_folded_row_counts_as_its_streams():
    # Four streams in step, each beside one flow on its link, get half, as four flows would.
    matrix = csr_array(np.vstack([np.full(4, 0.25), np.eye(4)]))
    weight = np.array([4.0, 1, 1, 1, 1])
    contest = Contest(matrix, np.ones(4), weight, np.ones(5), np.arange(5), np.ones(5), np.zeros(5, int))
    assert_allclose(Proportional().rates(contest), [2, 0.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("seed", range(3))
def test_max_min_by_repeated_linear_programs_equals_the_flow_engine(seed):
    scenario = fm.Scenario(
        seed=seed,
        fabric={"kind": "fat-tree", "k": 4},
        routing=("ecmp", "spray", "weighted")[seed],
        failures=[{"random_cables": 0.2, "capacity": 0.3}],
        workload=[{"kind": "permutation", "size": "1GB"}, {"kind": "incast", "senders": 3, "size": "1GB"}],
    )
    routes = problem_of(scenario).routes
    use = routes.matrix.toarray().T * (50e9 / routes.capacity[:, None])
    rates = np.full(routes.n_rows, np.nan)
    while (free := np.isnan(rates)).any():
        # Raise the least free rate. A flow whose floor has a price cannot get more.
        n, spare = free.sum(), 1 - use[:, ~free] @ rates[~free]
        rules = np.block([[use[:, free], np.zeros((len(use), 1))], [-np.eye(n), np.ones((n, 1))]])
        best = linprog(np.append(np.zeros(n), -1), rules, np.append(spare + 1e-12, np.zeros(n)))
        rates[np.flatnonzero(free)[best.ineqlin.marginals[-n:] < -1e-9]] = -best.fun
    assert_allclose(fm.steady_state(scenario).flows.rate_gbps, 400 * rates, rtol=1e-7)


@pytest.mark.parametrize("allocation", ["proportional", "max-throughput", "min-makespan"])
def test_flows_that_end_together_take_one_solve(allocation, run, monkeypatch):
    kind = {"proportional": Proportional, "max-throughput": MaxThroughput, "min-makespan": MinMakespan}[
        allocation
    ]
    solves, rates = [], kind.rates
    monkeypatch.setattr(kind, "rates", lambda *given: solves.append(1) or rates(*given))
    workload = {"kind": "all-to-all", "size": "128MB"}
    result = run(
        fabric={"kind": "fat-tree", "k": 8}, routing="spray", allocation=allocation, workload=workload
    )
    assert result.makespan_s == pytest.approx(127e6 / 50e9)
    assert 1 <= len(solves) <= 3


@pytest.mark.parametrize("status", ["optimal_inaccurate", "failed"])
def test_a_solver_in_trouble_is_an_error(status, monkeypatch):
    def solve(problem, **options):
        if status == "failed":
            raise cp.SolverError
        problem._status = status

    monkeypatch.setattr(cp.Problem, "solve", solve)
    with pytest.raises(
        SolverError, match=f"no exact optimum .its status: {status}.. Use allocation: max-min"
    ):
        fm.run(two_links("max-throughput"))


def test_a_problem_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(packing, "MOST_DISTINCT", 2)
    with pytest.raises(TooLargeError, match="The limits are 2 for the smaller side.*Use allocation: max-min"):
        MaxThroughput().rates(random_contest(1))
    monkeypatch.setattr(prices, "MOST_COUPLED", 2)
    with pytest.raises(
        TooLargeError, match="links to each other, and the limit is 2. Use allocation: max-min"
    ):
        Proportional().rates(random_contest(1))


def test_prices_that_do_not_settle_are_an_error(monkeypatch):
    monkeypatch.setattr(prices, "MOST_ROUNDS", 1)
    with pytest.raises(SolverError, match="no exact rates for alpha = 1. Use allocation: max-min"):
        fm.run(two_links("proportional"))


def test_alpha_must_be_in_range():
    with pytest.raises(fm.ScenarioError, match="allocation.alpha: 0 will not do"):
        two_links({"kind": "alpha-fair", "alpha": 0})
