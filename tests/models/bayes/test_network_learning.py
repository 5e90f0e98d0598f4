import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml import BayesianNetwork, ConvergenceWarning, grid_search, read_bif
from fastml.runtime.arrays import TooLargeError
from tests.models.bayes.enumeration import each_row, em_round, pyagrum, random_network, with_missing

FILMS = {"genre": [], "rating": ["genre"]}
RATINGS = {"genre": ["d", "d", "d", "c", "c"], "rating": [4, 4, 5, 1, 5]}
STARS = {"rating": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize(
    ("cells", "states", "smoothing", "expected"),
    [
        ([1, 3, 4, 4, 4, 4, 4, 5, 5, 5], [1, 2, 3, 4, 5], 0, [0.1, 0, 0.1, 0.5, 0.3]),
        (["heads"] * 23 + ["tails"] * 77, ["heads", "tails"], 0, [0.23, 0.77]),
        (["heads"], ["heads", "tails"], 0, [1, 0]),
        (["heads"], ["heads", "tails"], 1, [2 / 3, 1 / 3]),
    ],
)
def test_one_variable_is_counted(cells, states, smoothing, expected):
    network = BayesianNetwork({"x": []}, states={"x": states}, smoothing=smoothing).fit({"x": cells})
    assert network.query("x") == pytest.approx(dict(zip(states, expected, strict=True)))


def test_maximum_likelihood():
    network = BayesianNetwork(FILMS).fit(RATINGS)
    assert network.query("genre") == pytest.approx({"c": 2 / 5, "d": 3 / 5})
    assert network.query("rating", {"genre": "d"}) == pytest.approx({1: 0, 4: 2 / 3, 5: 1 / 3})
    assert network.query("rating", {"genre": "c"}) == pytest.approx({1: 1 / 2, 4: 0, 5: 1 / 2})
    assert network.objectives_.tolist() == pytest.approx([np.log(0.4**2 * 0.2**3)])


@pytest.mark.parametrize("container", [dict, each_row, pd.DataFrame, pl.DataFrame, pa.table])
def test_smoothing_reaches_states_that_were_only_declared(container):
    network = BayesianNetwork(FILMS, states=STARS, smoothing=1).fit(container(RATINGS | {"title": list("vwxyz")}))
    assert network.query("genre")["d"] == pytest.approx(4 / 7)
    assert_allclose(network.tables_["rating"].probabilities, np.array([[2, 1, 1, 1, 2], [1, 1, 1, 3, 2]]) / [[7], [8]])


def test_shared_tables_add_up_their_counts_and_their_states():
    parents = {"genre": [], "ann": ["genre"], "bob": ["genre"]}
    rows = {"genre": ["d", "d", "c"], "ann": [4, 4, 1], "bob": [5, 4, 2]}
    network = BayesianNetwork(parents, shared=[["ann", "bob"]]).fit(rows)
    assert network.tables_["ann"]["d"] == network.tables_["bob"]["d"] == {1: 0, 2: 0, 4: 0.75, 5: 0.25}


def test_alarm_is_fitted_as_by_pyagrum(data_dir, tmp_path):
    network, theirs = read_bif(data_dir / "bif/alarm.bif"), pyagrum().loadBN(str(data_dir / "bif/alarm.bif"))
    rows = pd.DataFrame(network.sample(2000, random_state=0))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    learner = pyagrum().BNLearner(str(tmp_path / "rows.csv"), theirs)
    learner.useSmoothingPrior(0.5)
    learnt = learner.learnParameters(theirs.dag())
    for name, table in network.set_params(smoothing=0.5).fit(rows).tables_.items():
        assert_allclose(table.probabilities, learnt.cpt(name).reorganize([name, *table.parents[::-1]]).toarray())


def hidden_chain(seed, **params):
    rng = np.random.default_rng(seed)
    parents = {0: [], 1: [0], 2: [1], "a": [0], "b": [1], "c": [2], "d": ["c"]}
    tables = {0: rng.dirichlet([1, 1]), 1: rng.dirichlet([1, 1], 2), "a": rng.dirichlet([1] * 3, 2)}
    tables["d"], states = rng.dirichlet([1, 1], 3), {0: 2, "a": 3, "d": 2}
    return BayesianNetwork.from_tables(parents, tables, states=states, shared=[[1, 2], ["a", "b", "c"]], **params)


@pytest.mark.parametrize("make", [random_network, hidden_chain])
@pytest.mark.parametrize("em", ["soft", "hard"])
@pytest.mark.parametrize("smoothing", [0, 0.7])
def test_an_em_iteration_is_that_of_enumeration(make, em, smoothing):
    for seed in range(3):
        network = make(seed, em=em, smoothing=smoothing, warm_start=True, max_iter=1, tol=None)
        whole = network.sample(40, random_state=seed)
        rows = with_missing(whole, 0.3) | {name: whole[name] for name in list(whole)[-2:]}
        del rows[1]
        weights = np.random.default_rng(seed).random(40)
        expected, _ = em_round(network, rows, weights, em == "hard")
        network.fit(rows, sample_weight=weights)
        for name, table in expected.items():
            assert_allclose(network.tables_[name].probabilities, table, atol=1e-12)
        assert network.objectives_[0] == pytest.approx(em_round(network, rows, weights, em == "hard")[1])


@pytest.mark.parametrize("make", [random_network, hidden_chain])
@pytest.mark.parametrize("em", ["soft", "hard"])
@pytest.mark.parametrize("smoothing", [0, 2])
def test_the_objective_never_falls(make, em, smoothing):
    for seed in range(3):
        network = make(seed, em=em, smoothing=smoothing, max_iter=25, tol=None, n_init=1)
        rows = with_missing(network.sample(200, random_state=seed), 0.3)
        del rows[0], rows[2]
        assert network.fit(rows).n_iter_ == len(network.objectives_) == 25
        assert np.diff(network.objectives_).min() > -1e-9


@pytest.fixture(scope="module")
def classes():
    """Three hidden classes, each of which tends to answer 9 questions with its own number."""
    parents = {"z": []} | {question: ["z"] for question in range(9)}
    tables = {"z": [0.5, 0.3, 0.2]} | dict.fromkeys(range(9), 0.7 * np.eye(3) + 0.1)
    network = BayesianNetwork.from_tables(parents, tables, states=dict.fromkeys(parents, 3))
    rows = network.sample(1500, random_state=0)
    return parents, rows.pop("z"), rows


@pytest.mark.parametrize("em", ["soft", "hard"])
@pytest.mark.parametrize("seed", range(3))
def test_the_defaults_find_hidden_classes(classes, em, seed):
    parents, truth, rows = classes
    network = BayesianNetwork(parents, states={"z": 3}, em=em, random_state=seed).fit(rows)
    assert_allclose(sorted(network.query("z").values()), [0.2, 0.3, 0.5], atol=0.04)
    assert pd.crosstab(truth, network.impute(rows)["z"]).max(axis=1).sum() > 0.97 * len(truth)


def test_the_seed_alone_decides_the_tables():
    parents = {"z": []} | {question: ["z"] for question in range(12)}
    rows = dict(enumerate(np.random.default_rng(0).integers(3, size=(12, 30_000))))  # Enough for several threads.
    network = BayesianNetwork(parents, states={"z": 3}, max_iter=2, tol=None, n_init=2)
    tables = [network.set_params(n_jobs=n_jobs).fit(rows).tables_[0].probabilities for n_jobs in (1, 2, 7)]
    assert_array_equal(tables[0], tables[1])
    assert_array_equal(tables[0], tables[2])
    assert not np.allclose(tables[0], network.set_params(random_state=1).fit(rows).tables_[0].probabilities)


def test_rows_that_say_nothing_about_a_table_do_not_move_it():
    rows = {"genre": ["d", "c"] * 500, "rating": [4, 1, 4, 1, 5] + [None] * 995}
    network = BayesianNetwork(FILMS | {"mood": ["rating"]}, states={"mood": 2}).fit(rows)
    assert network.tables_["rating"]["d"] == pytest.approx({1: 0, 4: 2 / 3, 5: 1 / 3})
    assert network.tables_["mood"][4] == {0: 0.5, 1: 0.5}


def test_em_corrects_for_cells_that_are_missing_more_often_in_some_rows():
    rows = {"genre": ["d"] * 2 + [None] * 6 + ["c"] * 2, "rating": [5] * 8 + [1] * 2}
    assert BayesianNetwork(FILMS).fit(rows).query("genre")["d"] == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("fraction", [0, 0.3])
@pytest.mark.parametrize("n_variables", [5, 50])  # Rows of 50 variables are too long to be merged.
def test_a_weight_is_a_number_of_copies(fraction, n_variables):
    network = random_network(0, n_variables, sizes=(2, 3), smoothing=1, max_iter=3, tol=None)
    rows, weights = with_missing(network.sample(40, random_state=0), fraction), np.arange(40) % 3
    copied = copy.deepcopy(network).fit({name: np.repeat(column, weights) for name, column in rows.items()})
    assert_allclose(network.fit(rows, sample_weight=weights).objectives_, copied.objectives_)


def test_reaching_max_iter_warns(classes):
    with pytest.warns(ConvergenceWarning, match="in 1 iteration"):
        BayesianNetwork(classes[0], states={"z": 3}, max_iter=1).fit(classes[2])


def test_a_failed_fit_leaves_the_network_as_it_was():
    network = BayesianNetwork(FILMS, warm_start=True).fit(RATINGS)
    with pytest.raises(ValueError, match="Row 2 has probability zero under the starting tables"):
        network.fit({"genre": [None, None, "d"], "rating": [5, 5, 1]})
    with pytest.raises(ValueError, match="warm_start needs the parents"):
        network.set_params(parents={"genre": ["rating"], "rating": []}).fit(RATINGS)
    assert network.tables_["rating"]["c", 1] == 0.5


def test_labels_are_not_ignored():
    with pytest.raises(ValueError, match="takes no y"):
        BayesianNetwork(FILMS, states={"genre": 2}).fit({"rating": RATINGS["rating"]}, RATINGS["genre"])


def test_cross_validation_chooses_the_smoothing():
    network = random_network(0, sizes=(4,))
    rows = pd.DataFrame(network.sample(100, random_state=0))
    assert grid_search(network, rows, None, {"smoothing": [1e-9, 1, 1000]}, cv=3).best_params == {"smoothing": 1}


@pytest.mark.parametrize(
    ("params", "rows", "message"),
    [
        ({"parents": {"a": ["c"], "b": ["a"], "c": ["b"], "d": []}}, {}, "cycle: 'a' -> 'b' -> 'c' -> 'a'"),
        ({"parents": {"a": ["a"]}}, {}, "cycle: 'a' -> 'a'"),
        ({"parents": {"rating": ["genre"]}}, {}, "no variable 'genre', which is named as a parent of 'rating'"),
        ({"parents": {"genre": [], "rating": ["genre"] * 2}}, {}, "'rating' has the parent 'genre' twice"),
        ({"parents": {"genre": [], "rating": "genre"}}, {}, "a list of its parents"),
        ({"parents": {}}, {}, "at least one variable"),
        ({"states": {"ratnig": [1]}}, {}, "no variable 'ratnig', which is named in states. Did you mean 'rating'"),
        ({"states": {"rating": [4, 5]}}, {}, "'rating' has no state 1, which row 3 holds. It has 4, 5"),
        ({"states": {"rating": [1, 4, 5, 1.0]}}, {}, "'rating' has the state 1 twice"),
        ({"states": {"rating": [1, 4, 5, None]}}, {}, "none may be None"),
        ({"states": {"rating": []}}, {}, "'rating' needs at least one state"),
        ({"parents": FILMS | {"mood": []}}, {}, "No state of 'mood' is known"),
        ({"parents": FILMS | {"mood": []}, "states": {"mood": 2}}, {"Mood": [0] * 5}, "column for 'mood'.* 'Mood'"),
        ({"shared": [["genre", "rating"]]}, {}, "'genre' and 'rating' cannot share a table"),
        ({"shared": [["genre"], ["genre"]]}, {}, "shared names 'genre' twice"),
        ({"shared": [["genre", "x"]]}, {}, "no variable 'x', which is named in shared"),
        ({"parents": None, "shared": [list(FILMS)], "states": STARS | {"genre": 5}}, {}, "need the same states"),
        ({}, {"rating": [1, 2]}, "'genre' has 5 rows, but 'rating' has 2"),
        ({}, {"genre": [], "rating": []}, "X has no rows"),
        ({}, {"genre": "ddddc"}, "column 'genre' must be a list"),
    ],
)
def test_a_mistake_names_the_cause(params, rows, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork(**{"parents": FILMS} | params).fit(RATINGS | rows)


@pytest.mark.parametrize(
    ("n_parents", "cells", "error", "message"),
    [
        (50, [0, 1], TooLargeError, "With 2,251,799,813,685,248 cells for 'effect', the tables would take"),
        (2000, [0, 1], TooLargeError, r"With over 10\^21 cells for 'effect'"),
        (64, [0, 0], ValueError, "'effect' has more parents than the limit of 63"),
    ],
)
def test_a_table_that_is_too_large_is_refused(n_parents, cells, error, message):
    parents = dict.fromkeys(range(n_parents), ()) | {"effect": range(n_parents)}
    with pytest.raises(error, match=message):
        BayesianNetwork(parents).fit(dict.fromkeys(parents, cells))
