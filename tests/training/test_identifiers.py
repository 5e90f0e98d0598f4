import io

import dask.dataframe as dd
import pandas as pd
import pytest

from fastml import MultinomialNB, TextClassifier, TextRegressor
from tests.auto.corpus import corpus


def saved(model):
    model.save(content := io.BytesIO())
    return content.getvalue()


def with_secret(secret):
    texts, labels = corpus(500)
    return [f"my pin is {secret} thanks", *texts[1:]], labels


@pytest.mark.parametrize(
    "secrets",
    [
        ("483920", "771204"),
        ("4839", "7712"),
        ("(555) 867-5309", "(212) 664-7665"),
        ("DE483920x", "DE771204x"),
        ("٤٨٣٩٢٠", "٧٧١٢٠٤"),
        ("№4839", "№7712"),
        ("x\xad4839™", "x\xad7712™"),
        ("密码4839", "密码7712"),
    ],
)
@pytest.mark.parametrize("params", [{}, {"memory": "100kB"}], ids=str)
def test_the_model_is_the_same_whatever_the_long_number_of_one_row(secrets, params):
    first, second = (TextClassifier(**params).fit(*with_secret(secret)) for secret in secrets)
    assert saved(first) == saved(second)


@pytest.mark.parametrize("char_ngrams", ["auto", (1, 6)])
def test_the_digits_that_it_shares_with_other_numbers_leave_no_trace_either(char_ngrams):
    texts, labels = corpus(500)
    others = [f"{text} {row} and {4800 + row // 2}0" for row, text in enumerate(texts[1:])]
    first, second = (
        TextClassifier(char_ngrams=char_ngrams).fit([f"pin {pin}", *others], labels) for pin in (4839, 7712)
    )
    assert saved(first) == saved(second)


def test_nor_does_it_show_on_dask_in_a_regressor_or_in_another_learner(in_process):
    def models(secret):
        texts, labels = with_secret(secret)
        rows = dd.from_pandas(pd.DataFrame({"text": texts, "label": labels}), 2)
        yield TextClassifier().fit(rows.text, rows.label)
        yield TextClassifier().fit(texts, [[label] for label in labels])
        yield TextClassifier(classifier=MultinomialNB()).fit(texts, labels)
        yield TextRegressor().fit(texts, range(500))

    assert list(map(saved, models("483920"))) == list(map(saved, models("771204")))


def test_the_category_of_a_single_row_leaves_no_trace():
    texts, labels = corpus(500)
    tables = [{"text": texts, "account": [secret] + ["a", "b"] * 249 + ["a"]} for secret in ("483920", "771204")]
    first, second = (TextClassifier(category="account").fit(table, labels) for table in tables)
    assert saved(first) == saved(second)


@pytest.mark.filterwarnings("ignore:.*a header or a footer")
def test_a_number_is_kept_if_it_recurs_or_its_class_has_few_rows():
    texts, labels = corpus(500)
    texts, labels = [*texts, "part 483920", "order 771204", "again 771204"], [*labels, "rare", "class 0", "class 0"]
    model = TextClassifier().fit(texts, labels)
    assert [word for word, _ in model.explain("483920", "rare")] == ["483920"]
    assert [word for word, _ in model.explain("771204")] == ["771204"]
