import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastml.features.counting import TokenRules, count_ngrams
from fastml.features.digit_masking import masked_texts
from fastml.features.long_numbers import _LONG_NUMBER
from tests.features import naive

RULES = TokenRules(None, (2, 4, True), separates_characters=True)


def characters(text):
    return naive.row_dicts(count_ngrams([text], RULES))


@settings(derandomize=True, deadline=None, max_examples=1000)
@given(st.text("11122٤４² -(_aé密№™…\xad", max_size=14))
def test_no_digit_of_what_counts_as_a_long_number_matters(text):
    other = _LONG_NUMBER.sub(lambda number: re.sub(r"\d", "7", number[0]), text)
    assert characters(text) == characters(other)
    assert len(masked_texts([text])[0]) == len(text)


@pytest.mark.parametrize("text", ["GTX1080", "room 101", "1080p", "12 or 13", "11    11"])
def test_short_numbers_and_names_keep_their_digits(text):
    assert characters(text) != characters(text.replace("1", "7"))
