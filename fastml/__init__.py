"""Fast classical machine learning on sparse features.

Each public name is imported on first use, so that `import fastml` loads neither NumPy nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULE_OF = {
    "AdaBoostClassifier": "models.ensemble.adaboost",
    "Autoencoder": "models.neural.autoencoder",
    "BaggingClassifier": "models.ensemble.bagging",
    "BaggingRegressor": "models.ensemble.bagging",
    "BayesianNetwork": "models.bayes.network",
    "BayesianRidge": "models.linear.bayesian_ridge",
    "BrownClustering": "models.sequence.brown",
    "CategoricalNB": "models.bayes.categorical",
    "ConvergenceWarning": "core.errors",
    "DecisionTreeClassifier": "models.trees.decision_tree",
    "DecisionTreeRegressor": "models.trees.decision_tree",
    "DictVectorizer": "features.dict_vectorizer",
    "GaussianNB": "models.bayes.gaussian",
    "GradientBoostingClassifier": "models.ensemble.boosting",
    "GradientBoostingRegressor": "models.ensemble.boosting",
    "HashingVectorizer": "features.text_vectorizers",
    "HiddenMarkovModel": "models.sequence.hmm",
    "KMeans": "models.cluster.kmeans",
    "KNeighborsClassifier": "models.neighbors.supervised",
    "KNeighborsRegressor": "models.neighbors.supervised",
    "KernelMatchingPursuitClassifier": "models.kernel_machines.matching_pursuit",
    "KernelMatchingPursuitRegressor": "models.kernel_machines.matching_pursuit",
    "KernelSGDClassifier": "models.kernel_machines.sgd",
    "KernelSGDRegressor": "models.kernel_machines.sgd",
    "LinearQLearning": "models.rl.linear_q_learning",
    "LinearRegression": "models.linear.least_squares",
    "LinearSVC": "models.linear.svm_and_logistic",
    "LogisticRegression": "models.linear.svm_and_logistic",
    "MDP": "models.rl.mdp",
    "MLPClassifier": "models.neural.mlp",
    "MLPRegressor": "models.neural.mlp",
    "MajorityClassifier": "models.baselines.majority",
    "MinimaxProbabilityMachine": "models.kernel_machines.minimax",
    "ModelFileError": "core.errors",
    "MultinomialNB": "models.bayes.multinomial",
    "NearestNeighbors": "models.neighbors.unsupervised",
    "NotFittedError": "core.errors",
    "OneRClassifier": "models.trees.one_r",
    "PCA": "models.decomposition.pca",
    "QLearning": "models.rl.q_learning",
    "RBFNetworkClassifier": "models.kernel_machines.rbf_network",
    "RBFNetworkRegressor": "models.kernel_machines.rbf_network",
    "RandomForestClassifier": "models.ensemble.forest",
    "RandomForestRegressor": "models.ensemble.forest",
    "Ridge": "models.linear.least_squares",
    "RoteClassifier": "models.baselines.rote",
    "SGDClassifier": "models.linear.sgd",
    "SGDRanker": "models.linear.ranker",
    "SGDRegressor": "models.linear.sgd",
    "SVC": "models.kernel_machines.svc",
    "SparseClassifier": "auto.sparse",
    "SparseRanker": "auto.sparse",
    "SparseRegressor": "auto.sparse",
    "StructuredPerceptron": "models.sequence.perceptron",
    "TextClassifier": "auto.text",
    "TextRegressor": "auto.text",
    "TextVectorizer": "features.text_vectorizers",
    "bootstrap_score": "evaluation.cross_validation",
    "crawler": "models.rl.toy_mdps",
    "cross_validate": "evaluation.cross_validation",
    "export_text": "models.trees.export",
    "grid_search": "evaluation.search",
    "gridworld": "models.rl.toy_mdps",
    "load": "core.model_file",
    "pairwise_distances": "linalg.pairwise.distances",
    "pairwise_kernels": "linalg.pairwise.kernels",
    "predict_file": "tools.batch.predict",
    "read_bif": "models.bayes.bif",
    "read_svmlight": "io.svmlight.reader",
    "string_kernel": "models.kernel_machines.text_kernels.string_kernel",
    "train_test_split": "evaluation.split",
    "tree_kernel": "models.kernel_machines.text_kernels.tree_kernel",
    "validation_curve": "evaluation.search",
    "value_iteration": "models.rl.value_iteration",
    "warmup": "tools.warmup",
    "write_report": "tools.report.page",
    "write_svmlight": "io.svmlight.writer",
}

if TYPE_CHECKING:
    from fastml.auto.sparse import SparseClassifier as SparseClassifier
    from fastml.auto.sparse import SparseRanker as SparseRanker
    from fastml.auto.sparse import SparseRegressor as SparseRegressor
    from fastml.auto.text import TextClassifier as TextClassifier
    from fastml.auto.text import TextRegressor as TextRegressor
    from fastml.core.errors import ConvergenceWarning as ConvergenceWarning
    from fastml.core.errors import ModelFileError as ModelFileError
    from fastml.core.errors import NotFittedError as NotFittedError
    from fastml.core.model_file import load as load
    from fastml.evaluation.cross_validation import bootstrap_score as bootstrap_score
    from fastml.evaluation.cross_validation import cross_validate as cross_validate
    from fastml.evaluation.search import grid_search as grid_search
    from fastml.evaluation.search import validation_curve as validation_curve
    from fastml.evaluation.split import train_test_split as train_test_split
    from fastml.features.dict_vectorizer import DictVectorizer as DictVectorizer
    from fastml.features.text_vectorizers import HashingVectorizer as HashingVectorizer
    from fastml.features.text_vectorizers import TextVectorizer as TextVectorizer
    from fastml.io.svmlight.reader import read_svmlight as read_svmlight
    from fastml.io.svmlight.writer import write_svmlight as write_svmlight
    from fastml.linalg.pairwise.distances import pairwise_distances as pairwise_distances
    from fastml.linalg.pairwise.kernels import pairwise_kernels as pairwise_kernels
    from fastml.models.baselines.majority import MajorityClassifier as MajorityClassifier
    from fastml.models.baselines.rote import RoteClassifier as RoteClassifier
    from fastml.models.bayes.bif import read_bif as read_bif
    from fastml.models.bayes.categorical import CategoricalNB as CategoricalNB
    from fastml.models.bayes.gaussian import GaussianNB as GaussianNB
    from fastml.models.bayes.multinomial import MultinomialNB as MultinomialNB
    from fastml.models.bayes.network import BayesianNetwork as BayesianNetwork
    from fastml.models.cluster.kmeans import KMeans as KMeans
    from fastml.models.decomposition.pca import PCA as PCA
    from fastml.models.ensemble.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from fastml.models.ensemble.bagging import BaggingClassifier as BaggingClassifier
    from fastml.models.ensemble.bagging import BaggingRegressor as BaggingRegressor
    from fastml.models.ensemble.boosting import GradientBoostingClassifier as GradientBoostingClassifier
    from fastml.models.ensemble.boosting import GradientBoostingRegressor as GradientBoostingRegressor
    from fastml.models.ensemble.forest import RandomForestClassifier as RandomForestClassifier
    from fastml.models.ensemble.forest import RandomForestRegressor as RandomForestRegressor
    from fastml.models.kernel_machines.matching_pursuit import (
        KernelMatchingPursuitClassifier as KernelMatchingPursuitClassifier,
    )
    from fastml.models.kernel_machines.matching_pursuit import (
        KernelMatchingPursuitRegressor as KernelMatchingPursuitRegressor,
    )
    from fastml.models.kernel_machines.minimax import MinimaxProbabilityMachine as MinimaxProbabilityMachine
    from fastml.models.kernel_machines.rbf_network import RBFNetworkClassifier as RBFNetworkClassifier
    from fastml.models.kernel_machines.rbf_network import RBFNetworkRegressor as RBFNetworkRegressor
    from fastml.models.kernel_machines.sgd import KernelSGDClassifier as KernelSGDClassifier
    from fastml.models.kernel_machines.sgd import KernelSGDRegressor as KernelSGDRegressor
    from fastml.models.kernel_machines.svc import SVC as SVC
    from fastml.models.kernel_machines.text_kernels.string_kernel import string_kernel as string_kernel
    from fastml.models.kernel_machines.text_kernels.tree_kernel import tree_kernel as tree_kernel
    from fastml.models.linear.bayesian_ridge import BayesianRidge as BayesianRidge
    from fastml.models.linear.least_squares import LinearRegression as LinearRegression
    from fastml.models.linear.least_squares import Ridge as Ridge
    from fastml.models.linear.ranker import SGDRanker as SGDRanker
    from fastml.models.linear.sgd import SGDClassifier as SGDClassifier
    from fastml.models.linear.sgd import SGDRegressor as SGDRegressor
    from fastml.models.linear.svm_and_logistic import LinearSVC as LinearSVC
    from fastml.models.linear.svm_and_logistic import LogisticRegression as LogisticRegression
    from fastml.models.neighbors.supervised import KNeighborsClassifier as KNeighborsClassifier
    from fastml.models.neighbors.supervised import KNeighborsRegressor as KNeighborsRegressor
    from fastml.models.neighbors.unsupervised import NearestNeighbors as NearestNeighbors
    from fastml.models.neural.autoencoder import Autoencoder as Autoencoder
    from fastml.models.neural.mlp import MLPClassifier as MLPClassifier
    from fastml.models.neural.mlp import MLPRegressor as MLPRegressor
    from fastml.models.rl.linear_q_learning import LinearQLearning as LinearQLearning
    from fastml.models.rl.mdp import MDP as MDP
    from fastml.models.rl.q_learning import QLearning as QLearning
    from fastml.models.rl.toy_mdps import crawler as crawler
    from fastml.models.rl.toy_mdps import gridworld as gridworld
    from fastml.models.rl.value_iteration import value_iteration as value_iteration
    from fastml.models.sequence.brown import BrownClustering as BrownClustering
    from fastml.models.sequence.hmm import HiddenMarkovModel as HiddenMarkovModel
    from fastml.models.sequence.perceptron import StructuredPerceptron as StructuredPerceptron
    from fastml.models.trees.decision_tree import DecisionTreeClassifier as DecisionTreeClassifier
    from fastml.models.trees.decision_tree import DecisionTreeRegressor as DecisionTreeRegressor
    from fastml.models.trees.export import export_text as export_text
    from fastml.models.trees.one_r import OneRClassifier as OneRClassifier
    from fastml.tools.batch.predict import predict_file as predict_file
    from fastml.tools.report.page import write_report as write_report
    from fastml.tools.warmup import warmup as warmup
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'fastml' has no attribute {name!r}")
        return getattr(import_module(f"fastml.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
