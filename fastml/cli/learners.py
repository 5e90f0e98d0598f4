"""The choices of `--learner`: each classifier that suits text, with hyperparameters for L2-normalised n-grams."""

from typing import Any, NamedTuple

import click

import fastml

DEFAULT, TREE, BASELINE = "linear", "label-tree", "majority"
BUILT_IN = DEFAULT, TREE


class LearnerSpec(NamedTuple):
    class_name: str | None  # None is a built-in solver.
    params: dict[str, Any] = {}  # noqa: RUF012
    uses_bigrams: bool = True  # Without them, some learners are far faster or smaller, and no less accurate.


_SMALL_TREE = LearnerSpec("DecisionTreeClassifier", {"max_depth": 4})
# The fast ones come first, so that `compare` soon has something to show.
LEARNERS = {
    BASELINE: LearnerSpec("MajorityClassifier", uses_bigrams=False),
    DEFAULT: LearnerSpec(None),
    TREE: LearnerSpec(None),
    "naive-bayes": LearnerSpec("MultinomialNB", {"alpha": 0.1}),
    "sgd": LearnerSpec("SGDClassifier"),
    "linear-svc": LearnerSpec("LinearSVC"),
    "logistic": LearnerSpec("LogisticRegression", {"C": 30}),
    "knn": LearnerSpec("KNeighborsClassifier", {"n_neighbors": 25, "metric": "cosine", "weights": "distance"}, False),
    "mlp": LearnerSpec(
        "MLPClassifier",
        {"hidden_layer_sizes": 32, "batch_size": 64, "learning_rate_init": 0.01, "tol": 0.003, "n_iter_no_change": 2},
    ),
    "one-r": LearnerSpec("OneRClassifier", uses_bigrams=False),
    "tree": LearnerSpec("DecisionTreeClassifier", {"min_samples_split": 0.02}, False),
    "forest": LearnerSpec("RandomForestClassifier", uses_bigrams=False),
    "boosting": LearnerSpec("GradientBoostingClassifier", uses_bigrams=False),
    "adaboost": LearnerSpec("AdaBoostClassifier", {"estimator": _SMALL_TREE, "n_estimators": 100}, False),
    "bagging": LearnerSpec("BaggingClassifier", uses_bigrams=False),
    "rbf-network": LearnerSpec("RBFNetworkClassifier", uses_bigrams=False),
    "pursuit": LearnerSpec("KernelMatchingPursuitClassifier", {"kernel": "linear"}),
    "minimax": LearnerSpec("MinimaxProbabilityMachine"),
    "kernel-sgd": LearnerSpec("KernelSGDClassifier", {"gamma": 0.5}),
    "svc": LearnerSpec("SVC", {"C": 10, "gamma": 0.5}),
}


def learner_name(given: str) -> str:
    """The key in `LEARNERS` for a key or a class name, ignoring case and punctuation."""
    for name, learner in LEARNERS.items():
        class_name = learner.class_name or name
        if _normalized(given) in map(_normalized, (name, class_name, class_name.removesuffix("Classifier"))):
            return name
    raise click.BadParameter(f"{given!r} is not one of {', '.join(LEARNERS)}.")


def text_classifier(name: str | None, seed: int, **params: Any) -> Any:
    """An unfitted `TextClassifier` with this learner. None leaves the choice to it."""
    if name is None or name in BUILT_IN:
        return fastml.TextClassifier(solver=name or "auto", random_state=seed, **params)
    learner = LEARNERS[name]
    ngram_range = (1, 2) if learner.uses_bigrams else (1, 1)
    return fastml.TextClassifier(classifier=_build(learner, seed), ngram_range=ngram_range, random_state=seed, **params)


def _build(learner: LearnerSpec, seed: int) -> Any:
    if learner.class_name is None:
        return None
    params = {key: _build(x, seed) if isinstance(x, LearnerSpec) else x for key, x in learner.params.items()}
    classifier = getattr(fastml, learner.class_name)(**params)
    return classifier.set_params(random_state=seed) if hasattr(classifier, "random_state") else classifier


def _normalized(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
