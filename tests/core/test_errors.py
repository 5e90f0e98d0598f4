import pickle

import pytest
import sklearn.exceptions

from fastml import DictVectorizer, NotFittedError


def test_error_is_also_scikit_learns_and_survives_pickling():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        DictVectorizer().transform([{}])
    assert isinstance(caught.value, NotFittedError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.args) == (NotFittedError, caught.value.args)
