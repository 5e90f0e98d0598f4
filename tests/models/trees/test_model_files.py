import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import fastml

X, Y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 2]
MODELS = {
    "DecisionTreeClassifier": {},
    "RandomForestRegressor": {"n_estimators": 2, "bootstrap": False},
    "GradientBoostingClassifier": {"n_estimators": 2},
}


def loaded_after(change, model, path):
    state = model._state()
    change(state)
    model._state = lambda: state
    model.save(path)
    return fastml.load(path)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("array", "place", "value", "message"),
    [
        ("children_right", 0, 7, "outside itself"),
        ("children_right", 0, -5, "outside itself"),
        ("children_right", 0, 0, "in a circle"),
        ("children_right", 1, 0, "in a circle"),
        ("children_right", 0, 3, "with no parent, or with several"),
        ("feature", 0, 2, "feature that the model lacks"),
        ("feature", 0, -2, "feature that the model lacks"),
        ("feature", -1, 9, "a leaf tests a feature"),
        ("outputs", 0, 3, "output that the model lacks"),
        ("n_amounts", -1, 0, "not in its leaves"),
        ("n_amounts", -1, 2, "wrong shape"),
        ("threshold", 0, np.nan, "not finite"),
        ("node_counts", 0, 0, "no nodes"),
    ],
)
def test_a_broken_tree_is_refused_at_load(name, array, place, value, message, tmp_path):
    model = getattr(fastml, name)(**MODELS[name]).fit(X, Y)
    with pytest.raises(fastml.ModelFileError, match=message):
        loaded_after(lambda state: state["trees"][array].put(place, value), model, tmp_path / "model")


def test_whatever_loads_after_a_change_to_its_links_can_predict(tmp_path):
    rng, n_loaded = np.random.default_rng(0), 0
    model = fastml.RandomForestClassifier(2, bootstrap=False).fit(X, Y)

    def change(state):
        array = state["trees"][rng.choice(["children_right", "feature", "outputs", "n_amounts", "node_counts"])]
        array[rng.integers(len(array))] = rng.integers(-2, 8)

    for _ in range(150):
        vars(model).pop("_state", None)
        try:
            loaded = loaded_after(change, model, tmp_path / "model")
        except fastml.ModelFileError:
            continue
        assert_array_equal(loaded.predict_proba(X), loaded.predict_proba(sp.csr_array(X)))
        n_loaded += 1
    assert 0 < n_loaded < 100


@pytest.mark.parametrize(
    "change", [{"n_columns": 1}, {"classes": np.arange(2)}, {"members": [3]}, {"says": np.zeros(1)}], ids=str
)
def test_adaboosts_members_must_match_it(change, tmp_path):
    model = fastml.AdaBoostClassifier(n_estimators=1).fit(X, Y)
    with pytest.raises(fastml.ModelFileError, match="damaged"):
        loaded_after(lambda state: state.update(change), model, tmp_path / "model")


def test_editing_a_trees_arrays_does_not_affect_prediction():
    model = fastml.DecisionTreeClassifier().fit(X, Y)
    model.tree_.children_right[:] = model.tree_.feature[:] = 10**9
    assert model.predict(X).tolist() == Y
