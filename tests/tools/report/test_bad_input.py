import pytest

import fastml


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        ([], [], {}, "no rows|empty"),
        ("rain", ["sky"], {}, "one string"),
        (["rain"], ["sky", "spy"], {}, "y has 2"),
        (["rain"], [["sky", "spy"]], {}, "sets of labels"),
        (["rain"], ["sky"], {"query_id": [1]}, "only for a model that ranks"),
    ],
)
def test_bad_rows_leave_no_file(classifier, tmp_path, X, y, options, message):
    with pytest.raises(ValueError, match=message):
        fastml.write_report(classifier, X, y, tmp_path / "page.html", **options)
    assert list(tmp_path.iterdir()) == []


def test_the_model_must_be_fitted_and_of_the_right_kind(report):
    with pytest.raises(fastml.NotFittedError):
        report(fastml.TextClassifier(), ["rain"], ["sky"])
    with pytest.raises(ValueError, match=r"is a LinearSVC.*classifier="):
        report(fastml.LinearSVC(), [[1]], ["sky"])


def test_a_regressor_needs_rows_too(report):
    with pytest.raises(ValueError, match=r"no rows|empty"):
        report(fastml.TextRegressor().fit(["rain", "sun"], [0, 1]), [], [])
