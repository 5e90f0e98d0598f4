import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from fastml import BayesianNetwork, read_bif
from fastml.models.bayes import elimination, joint
from fastml.models.bayes.elimination_order import MAX_COST, elimination_order
from fastml.runtime.arrays import TooLargeError
from tests.models.bayes import enumeration
from tests.models.bayes.enumeration import each_row, marginal, pyagrum, random_network, with_missing


@pytest.fixture(params=[0, 10**6], ids=["a plan for each query", "one plan"])
def either_plan(request, monkeypatch):
    monkeypatch.setattr(joint, "_PLANNING_COST", request.param)


def assert_as_by_enumeration(network, targets, given):
    table = enumeration.joint(network, given)
    assert np.exp(network.score_samples([dict.fromkeys(targets) | given])) == pytest.approx(table.sum(), abs=1e-14)
    if not table.any():
        for ask in (lambda: network.query(targets, given), lambda: network.most_probable(given)):
            with pytest.raises(ValueError, match="has probability zero"):
                ask()
        return
    answer, best = network.query(targets, given), network.most_probable(given)
    assert list(answer) == list(product(*(network.states_[name] for name in targets)))
    assert_allclose(list(answer.values()), marginal(network, table, targets).ravel() / table.sum(), atol=1e-13)
    assert best.keys() == network.states_.keys() - given.keys()
    assert enumeration.joint(network, given | best).sum() == pytest.approx(table.max())


def random_query(network, rng):
    names = list(network.states_)
    targets, observed = (rng.permutation(len(names))[:count] for count in (rng.integers(1, 4), rng.integers(6)))
    states = {names[v]: network.states_[names[v]] for v in observed}
    return [names[v] for v in targets], {name: own[rng.integers(len(own))] for name, own in states.items()}


@pytest.mark.parametrize("zeros", [0, 0.4])
def test_random_networks_answer_as_by_enumeration(zeros, either_plan):
    for seed in range(25):
        network, rng = random_network(seed, zeros=zeros), np.random.default_rng(seed)
        for _ in range(4):
            assert_as_by_enumeration(network, *random_query(network, rng))


def test_asia_answers_as_by_enumeration(data_dir, either_plan):
    network, rng = read_bif(data_dir / "bif/asia.bif"), np.random.default_rng(0)
    for _ in range(60):
        assert_as_by_enumeration(network, *random_query(network, rng))


@pytest.mark.parametrize("name", ["alarm", "insurance", "hepar2"])
def test_public_networks_answer_as_in_pyagrum(name, data_dir):
    network, theirs = read_bif(data_dir / f"bif/{name}.bif"), pyagrum().loadBN(str(data_dir / f"bif/{name}.bif"))
    rng = np.random.default_rng(0)
    for row in each_row(network.sample(5, random_state=0)):
        target, *observed = rng.permutation(list(row))[:9].tolist()
        given, engine = {name: row[name] for name in observed}, pyagrum().LazyPropagation(theirs)
        engine.setEvidence(given)
        assert_allclose(list(network.query(target, given).values()), engine.posterior(target).tolist(), atol=1e-6)
        assert math.exp(network.score([given])) == pytest.approx(engine.evidenceProbability(), rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_many_rows_get_what_each_gets_alone(seed, monkeypatch):
    monkeypatch.setattr(elimination, "_INITIAL_CELLS", 2)
    monkeypatch.setattr(elimination, "_WORK_PER_BLOCK", 100)
    network = random_network(seed, zeros=0.2)
    columns = with_missing(network.sample(30, random_state=seed), 0.6)
    del columns[2]
    scores, posteriors = network.score_samples(columns), network.posteriors(columns, [4, 2])
    filled = each_row(network.impute(columns))
    for i, row in enumerate(each_row(columns)):
        table = enumeration.joint(network, row)
        assert math.exp(scores[i]) == pytest.approx(table.sum())
        assert_allclose(posteriors[i], marginal(network, table, [4, 2]) / table.sum(), atol=1e-13)
        assert table[tuple(filled[i].values())] == pytest.approx(table.max())
    weights = np.arange(30)
    assert network.score(columns, sample_weight=weights) == pytest.approx(scores @ weights / weights.sum())


def grid(side):
    rng = np.random.default_rng(0)
    parents = {(i, j): [p for p in ((i - 1, j), (i, j - 1)) if min(p) >= 0] for i, j in np.ndindex(side, side)}
    tables = {name: rng.dirichlet([1, 1], [2] * len(own)) for name, own in parents.items()}
    return BayesianNetwork.from_tables(parents, tables, states=dict.fromkeys(parents, 2))


def test_large_steps_resume_where_they_paused(monkeypatch):
    """Each pair of 7 causes has an observed effect, so that the first step joins them all, in many chunks."""
    rng, pairs = np.random.default_rng(0), [(a, b) for a in range(7) for b in range(a)]
    parents = dict.fromkeys(range(7), ()) | {pair: pair for pair in pairs}
    tables = {v: rng.dirichlet([1] * 9) for v in range(7)} | {pair: rng.dirichlet([1, 1], (9, 9)) for pair in pairs}
    network = BayesianNetwork.from_tables(parents, tables, states={v: t.shape[-1] for v, t in tables.items()})
    operands = [part for v, t in tables.items() for part in ((t[..., 0], v) if v in pairs else (t, [v]))]
    table = np.einsum(*operands, range(7), optimize="greedy")
    pauses = []
    monkeypatch.setattr(elimination, "check_cancelled", lambda: pauses.append(None))
    answer = network.query([5, 1], dict.fromkeys(pairs, 0))
    assert len(pauses) > 5
    assert_allclose(list(answer.values()), np.einsum(table, range(7), [5, 1]).ravel() / table.sum())
    best = network.most_probable(dict.fromkeys(pairs, 0))
    assert tuple(best.values()) == np.unravel_index(table.argmax(), table.shape)


def test_thousands_of_observations_that_cancel_do_not_underflow(either_plan):
    signs = list(range(3001))
    tables = {"cause": {"a": 0.5, "b": 0.5}, 0: {"a": {"a": 0.9, "b": 0.1}, "b": {"a": 0.1, "b": 0.9}}}
    network = BayesianNetwork.from_tables({"cause": []} | {sign: ["cause"] for sign in signs}, tables, shared=[signs])
    given = {sign: "a" if sign < 1500 else "b" for sign in signs}
    assert network.query("cause", given) == pytest.approx({"a": 0.1, "b": 0.9})
    assert network.most_probable(given) == {"cause": "b"}
    assert network.score([given]) == pytest.approx(1500 * math.log(0.09) + math.log(0.5))


def test_a_chain_of_thousands_matches_the_forward_algorithm(either_plan):
    n, moves, emissions = 3000, np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[0.7, 0.3], [0.1, 0.9]])
    signs = [f"x{i}" for i in range(n)]
    parents = {0: []} | {i: [i - 1] for i in range(1, n)} | {sign: [i] for i, sign in enumerate(signs)}
    tables, states = {0: [0.5, 0.5], 1: moves, "x0": emissions}, {0: 2, "x0": 2}
    network = BayesianNetwork.from_tables(parents, tables, states=states, shared=[range(1, n), signs])
    given = dict(zip(signs, np.random.default_rng(0).integers(2, size=n), strict=True))
    expected = np.array([0.5, 0.5])
    for i, symbol in enumerate(given.values()):
        expected = (expected @ moves if i else expected) * emissions[:, symbol]
        expected /= expected.sum()
    assert_allclose(list(network.query(n - 1, given).values()), expected)


def test_an_elimination_beyond_memory_is_refused_by_size():
    with pytest.raises(TooLargeError, match=r"Eliminating \(\d+, \d+\) joins \d+ .* [\d,]{13,} cells .* GB"):
        grid(36).query((35, 35))


def test_an_answer_beyond_memory_is_refused():
    network = BayesianNetwork().fit({name: [0, 1] for name in range(2000)})
    with pytest.raises(TooLargeError, match=r"The answer for 0, 1, .* over 10\^21 cells"):
        network.query(list(range(2000)))


def test_barren_and_separated_variables_are_pruned():
    network = grid(36)
    assert network.query((0, 0))[1] == pytest.approx(network.tables_[0, 0][1])
    given = {(34, 35): 0, (35, 34): 1}  # These cut the corner off from the rest.
    assert network.query((35, 35), given) == pytest.approx(network.tables_[35, 35][0, 1])
    first = [{(0, 0): 1}, dict.fromkeys(network.states_, 0)]
    assert np.exp(network.score_samples(first)[0]) == pytest.approx(network.tables_[0, 0][1])


def test_rows_with_few_missing_values_are_tractable_in_any_graph():
    network = grid(36)
    whole = network.sample(40, random_state=0)
    assert (
        network.score_samples(network.impute(with_missing(whole, 0.1))) >= network.score_samples(whole) - 1e-9
    ).all()


@pytest.mark.parametrize(
    ("scopes", "max_cost"),
    [
        ([(0, leaf) for leaf in range(1, 200)], 4 * 200),
        ([(i, (i + 1) % 200) for i in range(200)], 8 * 200),
        ([(20 * i + j, 20 * i + j - 1, 20 * i + j - 20) for i in range(1, 20) for j in range(1, 20)], 400 * 2**20),
    ],
    ids=["star", "ring", "grid"],
)
def test_orders_are_good_and_their_cost_is_right(scopes, max_cost):
    cost, order = elimination_order(scopes, [2] * 400, MAX_COST)
    assert sorted(order) == sorted(set().union(*scopes))
    factors, n_cells = list(map(set, scopes)), 0
    for variable in order:
        joined = set().union(*(factor for factor in factors if variable in factor))
        factors = [factor for factor in factors if variable not in factor] + [joined - {variable}]
        n_cells += 2 ** len(joined)
    assert cost == n_cells <= max_cost


@pytest.fixture
def lawn(either_plan):
    tables = {"rain": {"yes": 0.2, "no": 0.8}, "wet": {"yes": {"yes": 1}, "no": {"yes": 0.1, "no": 0.9}}}
    return BayesianNetwork.from_tables({"rain": [], "wet": ["rain"], "coin": []}, tables | {"coin": {0: 0.5, 1: 0.5}})


def test_impossible_evidence_is_an_error_even_far_from_the_target(lawn):
    with pytest.raises(ValueError, match=r"evidence \{'rain': 'yes', 'wet': 'no'\} has probability zero"):
        lawn.query("coin", given={"rain": "yes", "wet": "no"})
    rows = {"rain": ["no", "yes"], "wet": ["no", "no"]}
    for ask in (lambda: lawn.impute(rows), lambda: lawn.posteriors(rows, "coin")):
        with pytest.raises(ValueError, match="in row 1 has probability zero"):
            ask()
    assert lawn.score(rows) == -math.inf
    assert lawn.score(rows, sample_weight=[1, 0]) == pytest.approx(math.log(0.72))


def test_a_row_of_a_frame_is_evidence(lawn):
    row = pd.Series({"rain": np.nan, "wet": "yes", "coin": 1.0})
    assert lawn.query("rain", row) == pytest.approx({"yes": 5 / 7, "no": 2 / 7})
    assert lawn.most_probable(row) == {"rain": "yes"}


@pytest.mark.parametrize(
    ("variable", "given", "message"),
    [
        ("rian", None, "no variable 'rian'. Did you mean 'rain'"),
        ("rain", {"fog": "yes"}, "no variable 'fog'. It has 'rain', 'wet', 'coin'"),
        ("rain", {"wet": "damp"}, "'wet' has no state 'damp'. It has 'yes', 'no'"),
        ("rain", {"wet": ["yes"]}, r"'wet' has no state \['yes'\]"),
        ("rain", ["wet"], "given must be a dict"),
        ([], None, "at least one variable"),
        (["rain", "rain"], None, "only once"),
        ({"rain"}, None, "no variable"),
    ],
)
def test_a_bad_query_names_the_cause(lawn, variable, given, message):
    with pytest.raises(ValueError, match=message):
        lawn.query(variable, given)


@pytest.mark.parametrize("seed", range(4))
def test_samples_follow_the_joint_distribution(seed):
    network, n_rows = random_network(seed, n_variables=3, zeros=0.3, sizes=(2, 3, 7)), 50_000
    expected = enumeration.joint(network) * n_rows
    counts = np.zeros(expected.shape)
    np.add.at(counts, tuple(network.sample(n_rows, random_state=seed).values()), 1)
    assert not counts[expected == 0].any()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.001


def test_samples_keep_their_types_and_follow_the_seed():
    states = {"mixed": [1, "1", (1, 2)], "flag": [False, True], "number": [5, 2**70], "share": [0.5, 1]}
    network = BayesianNetwork().fit({name: own * (6 // len(own)) for name, own in states.items()})
    rows = network.sample(100, random_state=1)
    for name, own in states.items():
        assert set(map(repr, rows[name].tolist())) == set(map(repr, own))
    assert_array_equal(rows["flag"], network.sample(100, random_state=1)["flag"])
    assert (network.sample(100)["flag"] != network.sample(100)["flag"]).any()
    assert network.sample(0)["flag"].shape == (0,)
    with pytest.raises(TooLargeError, match="rows would take"):
        network.sample(10**15)
