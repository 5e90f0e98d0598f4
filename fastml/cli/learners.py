"""The names of `--learner`: each classifier that suits text, with settings for weighted n-grams of length 1."""

from typing import Any, NamedTuple

import click

import fastml

DEFAULT, BASELINE = "linear", "majority"


class NamedLearner(NamedTuple):
    class_name: str | None  # None is the classifier that is built in.
    params: dict[str, Any] = {}  # noqa: RUF012
    has_word_pairs: bool = True  # Without them, some learners are far quicker or smaller, and no less accurate.


_SMALL_TREE = NamedLearner("DecisionTreeClassifier", {"max_depth": 4})
# The quick ones come first, so that `compare` soon has something to show.
LEARNERS = {
    BASELINE: NamedLearner("MajorityClassifier", has_word_pairs=False),
    DEFAULT: NamedLearner(None),
    "naive-bayes": NamedLearner("MultinomialNB", {"alpha": 0.1}),
    "sgd": NamedLearner("SGDClassifier"),
    "linear-svc": NamedLearner("LinearSVC"),
    "logistic": NamedLearner("LogisticRegression", {"C": 30}),
    "knn": NamedLearner("KNeighborsClassifier", {"n_neighbors": 25, "metric": "cosine", "weights": "distance"}, False),
    "mlp": NamedLearner(
        "MLPClassifier",
        {"hidden_layer_sizes": 32, "batch_size": 64, "learning_rate_init": 0.01, "tol": 0.003, "n_iter_no_change": 2},
    ),
    "one-r": NamedLearner("OneRClassifier", has_word_pairs=False),
    "tree": NamedLearner("DecisionTreeClassifier", {"min_samples_split": 0.02}, False),
    "forest": NamedLearner("RandomForestClassifier", has_word_pairs=False),
    "boosting": NamedLearner("GradientBoostingClassifier", has_word_pairs=False),
    "adaboost": NamedLearner("AdaBoostClassifier", {"estimator": _SMALL_TREE, "n_estimators": 100}, False),
    "bagging": NamedLearner("BaggingClassifier", has_word_pairs=False),
    "rbf-network": NamedLearner("RBFNetworkClassifier", has_word_pairs=False),
    "pursuit": NamedLearner("KernelMatchingPursuitClassifier", {"kernel": "linear"}),
    "minimax": NamedLearner("MinimaxProbabilityMachine"),
    "kernel-sgd": NamedLearner("KernelSGDClassifier", {"gamma": 0.5}),
    "svc": NamedLearner("SVC", {"C": 10, "gamma": 0.5}),
}


def learner_name(given: str) -> str:
    """The name in `LEARNERS`, for that name or that of its class, in any letter case."""
    for name, learner in LEARNERS.items():
        of_class = learner.class_name or name
        if _bare(given) in map(_bare, (name, of_class, of_class.removesuffix("Classifier"))):
            return name
    raise click.BadParameter(f"{given!r} is not one of {', '.join(LEARNERS)}.")


def text_classifier(name: str, seed: int) -> Any:
    """An unfitted model."""
    learner = LEARNERS[name]
    sizes = 1, 1 + learner.has_word_pairs
    return fastml.TextClassifier(classifier=_made(learner, seed), ngram_range=sizes, random_state=seed)


def _made(learner: NamedLearner, seed: int) -> Any:
    if learner.class_name is None:
        return None
    params = {key: _made(x, seed) if isinstance(x, NamedLearner) else x for key, x in learner.params.items()}
    classifier = getattr(fastml, learner.class_name)(**params)
    return classifier.set_params(random_state=seed) if hasattr(classifier, "random_state") else classifier


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
