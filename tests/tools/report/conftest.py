import pytest

import fastml
from tests.tools.report.pages import Page, numbered_topics, texts_and_labels


@pytest.fixture(scope="session")
def classifier():
    return fastml.TextClassifier().fit(*texts_and_labels(300, 0))


@pytest.fixture(scope="session")
def of_700_classes():
    return fastml.TextClassifier().fit(*texts_and_labels(5000, 0, numbered_topics(700)))


@pytest.fixture
def report(tmp_path):
    """Write page.html, and read it back."""

    def report(model, X, y, **options):
        scores = fastml.write_report(model, X, y, tmp_path / "page.html", **options)
        return Page(tmp_path / "page.html"), scores

    return report
