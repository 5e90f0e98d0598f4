"""Labels and types that come with pandas and Polars mean what they say."""

from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest

from fastml import BayesianNetwork, HiddenMarkovModel


def test_a_networks_tables_are_read_by_label():
    rain = pd.Series({"yes": 0.2, "no": 0.8})
    grass = pd.DataFrame({"wet": {"yes": 0.9, "no": 0.1}, "dry": {"yes": 0.1, "no": 0.9}})
    states = {"rain": ["no", "yes"], "grass": ["dry", "wet"]}
    for table in grass, dict(grass.iterrows()):
        net = BayesianNetwork.from_tables(
            {"rain": [], "grass": ["rain"]}, {"rain": rain, "grass": table}, states=states
        )
        assert net.query("grass")["wet"] == pytest.approx(0.2 * 0.9 + 0.8 * 0.1)


def test_a_markov_models_tables_are_read_by_label():
    start, even = pd.Series({"b": 0.2, "a": 0.8}), pd.DataFrame([[0.5, 0.5]] * 2)
    assert HiddenMarkovModel.from_tables(start, even, even, states=["b", "a"], warm_start=True).startprob_[0] == 0.2
    assert HiddenMarkovModel.from_tables(start, even, even, states=["a", "b"]).startprob_[0] == 0.8
    with pytest.raises(ValueError, match="labels of startprob must be 'a', 'c'"):
        HiddenMarkovModel.from_tables(start, even, even, states=["a", "c"])


@pytest.mark.parametrize("column", [pd.Categorical(["b"], ["b", "a"]), pl.Series(["b"], dtype=pl.Enum(["b", "a"]))])
def test_a_categorical_type_declares_the_states(column):
    assert BayesianNetwork(smoothing=1).fit({"x": column}).query("x") == pytest.approx({"a": 1 / 3, "b": 2 / 3})


def test_a_day_is_one_state_however_it_is_held():
    net = BayesianNetwork({"day": [], "x": ["day"]}).fit({"day": [date(2024, 1, 1), date(2024, 1, 2)], "x": [0, 1]})
    for day in datetime(2024, 1, 2), pd.Timestamp("2024-01-02"):
        assert net.query("x", {"day": day})[1] == 1
