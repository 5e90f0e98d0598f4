import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastml
from fastml import BayesianNetwork

PARENTS = {"rain": [], "hose": ["rain"], "wet": ["rain", "hose"]}
STATES = {"rain": ["no", "yes"], "hose": ["off", "on"], "wet": [False, True]}
ARRAYS = {"rain": [0.8, 0.2], "hose": [[0.6, 0.4], [1, 0]], "wet": [[[1, 0], [0.1, 0.9]], [[0.2, 0.8], [1e-6, 1]]]}
DICTS = {
    "rain": {"no": 0.8, "yes": 0.2},
    "hose": {"yes": {"off": 1}, "no": {"on": 0.4, "off": 0.6}},
    "wet": {
        ("no", "off"): {False: 1},
        ("yes", "off"): [0.2, 0.8],
        ("no", "on"): {True: 0.9, False: 0.1},
        ("yes", "on"): [1e-6, 1],
    },
}


@pytest.fixture
def lawn():
    return BayesianNetwork.from_tables(PARENTS, ARRAYS, states=STATES)


def test_dicts_arrays_and_another_networks_tables_say_the_same(lawn):
    for tables in (DICTS, lawn.tables_):
        network = BayesianNetwork.from_tables(PARENTS, tables)
        assert network.states_ == network.states == STATES
        for name, expected in ARRAYS.items():
            assert_allclose(network.tables_[name].probabilities, expected, atol=1e-5)


def test_tables_are_indexed_by_states(lawn):
    assert (lawn.tables_["rain"]["yes"], lawn.tables_["wet"]["no", "on", True]) == (0.2, 0.9)
    assert lawn.tables_["hose"]["no"] == {"off": 0.6, "on": 0.4}
    assert "snow" not in lawn.tables_
    with pytest.raises(ValueError, match="'hose' has no state 'no'"):
        lawn.tables_["wet"]["no", "no"]
    with pytest.raises(ValueError, match="Give a state for each of 'rain', 'hose', 'wet'"):
        lawn.tables_["wet"]["no"]


def test_tables_are_copied_and_cannot_be_changed():
    table = np.array([0.5, 0.5])
    network = BayesianNetwork.from_tables({"coin": []}, {"coin": table}, states={"coin": 2})
    table[0] = 9
    with pytest.raises(ValueError, match="read-only"):
        network.tables_["coin"].probabilities[0] = 9
    assert network.tables_["coin"][0] == 0.5


def test_a_table_prints_in_columns(lawn):
    assert str(lawn.tables_["wet"]).splitlines() == [
        "rain  hose  wet=False  wet=True",
        "no    off      1.0000    0.0000",
        "no    on       0.1000    0.9000",
        "yes   off      0.2000    0.8000",
        "yes   on        1e-06    1.0000",
    ]
    assert str(lawn.tables_) == "\n\n".join(map(str, lawn.tables_.values()))


def test_a_printed_table_is_short_and_holds_only_text():
    rows = {"a\x1b[2J": range(100), "b": [f"\n{i}" for i in range(100)]}
    lines = str(BayesianNetwork({"a\x1b[2J": [], "b": ["a\x1b[2J"]}).fit(rows).tables_["b"]).split("\n")
    assert (len(lines), lines[0][-3:], lines[-1]) == (62, "...", "... and 40 more rows")
    assert all(map(str.isprintable, lines))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"rain": [0.8, 0.1]}, "probabilities of 'rain' sum to 0.9, not 1"),
        ({"rain": [1.5, -0.5]}, "probabilities of 'rain' include -0.5"),
        ({"rain": [np.nan, 1]}, "probabilities of 'rain' include nan"),
        ({"rain": "even"}, "'rain' needs 2 probabilities"),
        ({"rain": {"maybe": 1}}, "'rain' has no state 'maybe'"),
        ({"hose": [0.5, 0.5]}, r"'hose' needs 4 probabilities in the shape \(2, 2\)"),
        ({"hose": [[0.6, 0.4], [1, 1]]}, "'hose' given 'rain' = 'yes' sum to 2"),
        ({"hose": {"no": [0.6, 0.4]}}, "no row for 'hose' given 'rain' = 'yes'"),
        ({"hose": {"on": [0.6, 0.4]}}, "'rain' has no state 'on'"),
        ({"wet": {"no": [0.6, 0.4]}}, "a row for 'no', not for a tuple of 'rain', 'hose'"),
        ({"snow": [1]}, "no variable 'snow', which is named in tables"),
    ],
)
def test_a_bad_table_names_the_cause(tables, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork.from_tables(PARENTS, ARRAYS | tables, states=STATES)


def test_each_table_is_given_once(lawn):
    coins = {"parents": {"a": [], "b": []}, "states": {"a": 2, "b": 2}}
    with pytest.raises(ValueError, match="tables has none for 'b'"):
        BayesianNetwork.from_tables(tables={"a": [1, 0]}, **coins)
    with pytest.raises(ValueError, match="'a', 'b' share a table, but were given different ones"):
        BayesianNetwork.from_tables(tables={"a": [1, 0], "b": [0, 1]}, shared=[["a", "b"]], **coins)
    with pytest.raises(ValueError, match="'rain' was made for other states"):
        BayesianNetwork.from_tables(PARENTS, lawn.tables_, states={"rain": ["yes", "no"]})


def test_a_saved_network_keeps_names_states_and_sharing(tmp_path):
    parents = {0: [], ("x", 1): [0], ("x", 2): [0]}
    network = BayesianNetwork(parents, states={0: range(1, 4)}, shared=[list(parents)[1:]], smoothing=1)
    network.fit({0: [1, 2], ("x", 1): ["007", 7], ("x", 2): [(1, 2), None]}).set_params(parents=None)
    network.save(tmp_path / "model")
    twin = fastml.load(tmp_path / "model")
    assert (twin.states_, str(twin.tables_)) == (network.states_, str(network.tables_))
    assert twin.query(("x", 1), {("x", 2): 7}) == network.query(("x", 1), {("x", 2): 7})


@pytest.mark.parametrize(
    "change",
    [
        {"cells": np.full(13, 0.5)},
        {"cells": np.full(14, 0.4)},
        {"cells": np.tile([1.5, -0.5], 7)},
        {"parents": PARENTS | {"rain": ["wet"]}},
        {"parents": PARENTS | {"rain": "wet"}},
        {"states": STATES | {"rain": ["no", "no"]}},
        {"states": STATES | {"rain": 2**24}},
        {"states": {}},
        {"shared": [["rain", "wet"]]},
        {"objectives": None},
    ],
)
def test_an_altered_file_is_refused(lawn, change, tmp_path):
    state = lawn._state() | change
    lawn._state = lambda: state
    lawn.save(tmp_path / "model")
    with pytest.raises(fastml.ModelFileError, match="altered"):
        fastml.load(tmp_path / "model")
