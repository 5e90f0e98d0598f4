import numpy as np
import pandas as pd
import pytest
import sklearn.tree

import fastml
from fastml import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from tests.models.linear.problems import in_classes, unscaled_table


@pytest.mark.parametrize(
    "options", [{}, {"max_depth": 1}, {"spacing": 1, "decimals": 1, "feature_names": list("abcdef")}]
)
@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_the_text_is_scikit_learns(name, options):
    X, y = unscaled_table()
    X, y = X.round() + 0.25, in_classes(y, 3) + 1
    weights = np.random.default_rng(0).uniform(1, 2, len(y))
    params = {"max_depth": 3, "min_samples_leaf": 20}
    ours, theirs = (getattr(library, name)(**params).fit(X, y, weights) for library in (fastml, sklearn.tree))
    options |= {"show_weights": name.endswith("Classifier")}
    assert export_text(ours, **options) == sklearn.tree.export_text(theirs, **options)


def test_names_come_from_the_frame_and_stay_on_their_line():
    model = DecisionTreeClassifier().fit(pd.DataFrame({"größe\n{0}": [1, None]}), ["a\x1b[2J", "b"])
    assert export_text(model).splitlines() == [
        r"|--- größe\n{0} is not missing",
        r"|   |--- class: a\x1b[2J",
        r"|--- größe\n{0} is missing",
        "|   |--- class: b",
    ]
    assert "class: second" in export_text(model, class_names=pd.Series(["first", "second"], index=[1, 0]))


def test_small_numbers_do_not_read_as_zero():
    text = export_text(DecisionTreeRegressor().fit([[0], [0.003]], [0, 2e-5]))
    assert text.split("\n")[:2] == ["|--- feature_0 <= 0.0015", "|   |--- value: [0.00]"]
    assert "value: [2e-05]" in text


@pytest.mark.parametrize(
    "options", [{"feature_names": "a"}, {"feature_names": ["a", "b"]}, {"class_names": ["a"]}, {"max_depth": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        export_text(DecisionTreeClassifier().fit([[0], [1]], [0, 1]), **options)


def test_only_a_fitted_tree_can_be_printed():
    with pytest.raises(fastml.NotFittedError):
        export_text(DecisionTreeClassifier())
    with pytest.raises(ValueError, match="estimators_"):
        export_text(fastml.RandomForestClassifier())
