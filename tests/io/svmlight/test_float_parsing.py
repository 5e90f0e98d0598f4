import math
import random
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest

from fastml.io.svmlight.float_parsing import PADDING, read_decimal
from fastml.runtime.jit import kernel


@kernel
def _read(text):
    return read_decimal(text, np.uint64(0))


def read(word):
    return _read(np.frombuffer(word.encode() + bytes(PADDING), np.uint8))


def any_float(rng):
    return struct.unpack("d", struct.pack("Q", rng.randrange(2**63 - 2**53)))[0]


def any_digits(rng):
    whole, fraction = ("".join(rng.choices("0012345679", k=rng.randrange(low, 13))) for low in (1, 0))
    return f"{rng.choice(['', '-', '+'])}{whole}.{fraction}{rng.choice(['', '', f'E{rng.randint(-40, 40):+}'])}"


def halfway(rng, low):
    with localcontext(prec=1200):
        middle = (Decimal(low) + Decimal(math.nextafter(low, math.inf))) / 2
        return f"{middle:.{rng.randint(15, 25)}e}"


@pytest.mark.parametrize(
    ("word_from", "max_deferred"),
    [
        pytest.param(lambda rng: repr(any_float(rng)), 0.05, id="any float"),
        pytest.param(lambda rng: f"{rng.gauss(0, 0.01):.17g}", 0, id="17 digits"),
        pytest.param(lambda rng: f"{rng.randrange(4096) / 64:.18e}", 0, id="exact in binary"),
        pytest.param(any_digits, 0.01, id="any digits"),
        pytest.param(lambda rng: halfway(rng, any_float(rng)), 0.7, id="near ties"),
        pytest.param(lambda rng: halfway(rng, 2 ** rng.uniform(48, 64)), 0.7, id="exact ties"),
    ],
)
def test_numbers_equal_pythons_or_are_deferred_to_it(word_from, max_deferred):
    rng, n_words, n_deferred = random.Random(0), 10_000, 0
    for word in (word_from(rng) for _ in range(n_words)):
        number, stop = read(word)
        n_deferred += math.isnan(number)
        assert stop == len(word)
        assert math.isnan(number) or number.hex() == float(word).hex(), word
    assert n_deferred <= max_deferred * n_words


@pytest.mark.parametrize(
    ("text", "length"),
    [("", 0), ("-", 0), (".", 0), ("+.e1", 0), ("nan", 0), ("1e", 1), ("1e+", 1), ("1.2.3", 3), ("1_0", 1), (".5:", 2)],
)
def test_a_number_ends_where_its_grammar_does(text, length):
    assert read(text)[1] == length
