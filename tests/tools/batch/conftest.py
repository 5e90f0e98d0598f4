import random

import pytest

import fastml

WORDS = {"rain": ["wet", "cloud", "storm"], "=sun": ["hot", "dry", "bright"], "007": ["spy", "agent", "secret"]}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def rows():
    rng = random.Random(0)
    labels = rng.choices(list(WORDS), k=200)
    return [" ".join(rng.choices(WORDS[label], k=4)) for label in labels], labels


@pytest.fixture(scope="session")
def model(rows):
    return fastml.TextClassifier().fit(*rows)
