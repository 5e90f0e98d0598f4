"""Fast classical machine learning on sparse features.

Each public name is imported on first use, so that `import fastml` loads neither NumPy nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULE_OF = {
    "AdaBoostClassifier": "ensemble.adaboost",
    "Autoencoder": "neural.autoencoder",
    "BaggingClassifier": "ensemble.bagging",
    "BaggingRegressor": "ensemble.bagging",
    "BayesianNetwork": "bayes.network",
    "BayesianRidge": "linear.bayesian_ridge",
    "BrownClustering": "sequence.brown",
    "CategoricalNB": "bayes.categorical",
    "ConvergenceWarning": "core.errors",
    "DecisionTreeClassifier": "trees.decision_tree",
    "DecisionTreeRegressor": "trees.decision_tree",
    "DictVectorizer": "features.dict_vectorizer",
    "GaussianNB": "bayes.gaussian",
    "GradientBoostingClassifier": "ensemble.boosting",
    "GradientBoostingRegressor": "ensemble.boosting",
    "HashingVectorizer": "features.text_vectorizers",
    "HiddenMarkovModel": "sequence.hmm",
    "KMeans": "cluster.kmeans",
    "KNeighborsClassifier": "neighbors.supervised",
    "KNeighborsRegressor": "neighbors.supervised",
    "KernelMatchingPursuitClassifier": "kernel_machines.matching_pursuit",
    "KernelMatchingPursuitRegressor": "kernel_machines.matching_pursuit",
    "KernelSGDClassifier": "kernel_machines.sgd",
    "KernelSGDRegressor": "kernel_machines.sgd",
    "LinearQLearning": "rl.linear_q_learning",
    "LinearRegression": "linear.least_squares",
    "LinearSVC": "linear.svm_and_logistic",
    "LogisticRegression": "linear.svm_and_logistic",
    "MDP": "rl.mdp",
    "MLPClassifier": "neural.mlp",
    "MLPRegressor": "neural.mlp",
    "MajorityClassifier": "baselines.majority",
    "MinimaxProbabilityMachine": "kernel_machines.minimax",
    "ModelFileError": "core.errors",
    "MultinomialNB": "bayes.multinomial",
    "NearestNeighbors": "neighbors.unsupervised",
    "NotFittedError": "core.errors",
    "OneRClassifier": "trees.one_r",
    "PCA": "decomposition.pca",
    "QLearning": "rl.q_learning",
    "RBFNetworkClassifier": "kernel_machines.rbf_network",
    "RBFNetworkRegressor": "kernel_machines.rbf_network",
    "RandomForestClassifier": "ensemble.forest",
    "RandomForestRegressor": "ensemble.forest",
    "Ridge": "linear.least_squares",
    "RoteClassifier": "baselines.rote",
    "SGDClassifier": "linear.sgd",
    "SGDRanker": "linear.ranker",
    "SGDRegressor": "linear.sgd",
    "SVC": "kernel_machines.svc",
    "SparseClassifier": "auto.sparse",
    "SparseRanker": "auto.sparse",
    "SparseRegressor": "auto.sparse",
    "StructuredPerceptron": "sequence.perceptron",
    "TextClassifier": "auto.text",
    "TextRegressor": "auto.text",
    "TextVectorizer": "features.text_vectorizers",
    "bootstrap_score": "evaluation.cross_validation",
    "crawler": "rl.toy_mdps",
    "cross_validate": "evaluation.cross_validation",
    "export_text": "trees.export",
    "grid_search": "evaluation.search",
    "gridworld": "rl.toy_mdps",
    "load": "core.model_file",
    "pairwise_distances": "pairwise.distances",
    "pairwise_kernels": "pairwise.kernels",
    "predict_file": "batch.predict",
    "read_bif": "bayes.bif",
    "read_svmlight": "io.svmlight.reader",
    "string_kernel": "pairwise.string_kernel",
    "train_test_split": "evaluation.split",
    "tree_kernel": "pairwise.tree_kernel",
    "validation_curve": "evaluation.search",
    "value_iteration": "rl.value_iteration",
    "warmup": "batch.warming",
    "write_report": "report.writing",
    "write_svmlight": "io.svmlight.writer",
}

if TYPE_CHECKING:
    from fastml.auto.sparse import SparseClassifier as SparseClassifier
    from fastml.auto.sparse import SparseRanker as SparseRanker
    from fastml.auto.sparse import SparseRegressor as SparseRegressor
    from fastml.auto.text import TextClassifier as TextClassifier
    from fastml.auto.text import TextRegressor as TextRegressor
    from fastml.baselines.majority import MajorityClassifier as MajorityClassifier
    from fastml.baselines.rote import RoteClassifier as RoteClassifier
    from fastml.batch.predict import predict_file as predict_file
    from fastml.batch.warming import warmup as warmup
    from fastml.bayes.bif import read_bif as read_bif
    from fastml.bayes.categorical import CategoricalNB as CategoricalNB
    from fastml.bayes.gaussian import GaussianNB as GaussianNB
    from fastml.bayes.multinomial import MultinomialNB as MultinomialNB
    from fastml.bayes.network import BayesianNetwork as BayesianNetwork
    from fastml.cluster.kmeans import KMeans as KMeans
    from fastml.core.errors import ConvergenceWarning as ConvergenceWarning
    from fastml.core.errors import ModelFileError as ModelFileError
    from fastml.core.errors import NotFittedError as NotFittedError
    from fastml.core.model_file import load as load
    from fastml.decomposition.pca import PCA as PCA
    from fastml.ensemble.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from fastml.ensemble.bagging import BaggingClassifier as BaggingClassifier
    from fastml.ensemble.bagging import BaggingRegressor as BaggingRegressor
    from fastml.ensemble.boosting import GradientBoostingClassifier as GradientBoostingClassifier
    from fastml.ensemble.boosting import GradientBoostingRegressor as GradientBoostingRegressor
    from fastml.ensemble.forest import RandomForestClassifier as RandomForestClassifier
    from fastml.ensemble.forest import RandomForestRegressor as RandomForestRegressor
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
    from fastml.kernel_machines.matching_pursuit import (
        KernelMatchingPursuitClassifier as KernelMatchingPursuitClassifier,
    )
    from fastml.kernel_machines.matching_pursuit import KernelMatchingPursuitRegressor as KernelMatchingPursuitRegressor
    from fastml.kernel_machines.minimax import MinimaxProbabilityMachine as MinimaxProbabilityMachine
    from fastml.kernel_machines.rbf_network import RBFNetworkClassifier as RBFNetworkClassifier
    from fastml.kernel_machines.rbf_network import RBFNetworkRegressor as RBFNetworkRegressor
    from fastml.kernel_machines.sgd import KernelSGDClassifier as KernelSGDClassifier
    from fastml.kernel_machines.sgd import KernelSGDRegressor as KernelSGDRegressor
    from fastml.kernel_machines.svc import SVC as SVC
    from fastml.linear.bayesian_ridge import BayesianRidge as BayesianRidge
    from fastml.linear.least_squares import LinearRegression as LinearRegression
    from fastml.linear.least_squares import Ridge as Ridge
    from fastml.linear.ranker import SGDRanker as SGDRanker
    from fastml.linear.sgd import SGDClassifier as SGDClassifier
    from fastml.linear.sgd import SGDRegressor as SGDRegressor
    from fastml.linear.svm_and_logistic import LinearSVC as LinearSVC
    from fastml.linear.svm_and_logistic import LogisticRegression as LogisticRegression
    from fastml.neighbors.supervised import KNeighborsClassifier as KNeighborsClassifier
    from fastml.neighbors.supervised import KNeighborsRegressor as KNeighborsRegressor
    from fastml.neighbors.unsupervised import NearestNeighbors as NearestNeighbors
    from fastml.neural.autoencoder import Autoencoder as Autoencoder
    from fastml.neural.mlp import MLPClassifier as MLPClassifier
    from fastml.neural.mlp import MLPRegressor as MLPRegressor
    from fastml.pairwise.distances import pairwise_distances as pairwise_distances
    from fastml.pairwise.kernels import pairwise_kernels as pairwise_kernels
    from fastml.pairwise.string_kernel import string_kernel as string_kernel
    from fastml.pairwise.tree_kernel import tree_kernel as tree_kernel
    from fastml.report.writing import write_report as write_report
    from fastml.rl.linear_q_learning import LinearQLearning as LinearQLearning
    from fastml.rl.mdp import MDP as MDP
    from fastml.rl.q_learning import QLearning as QLearning
    from fastml.rl.toy_mdps import crawler as crawler
    from fastml.rl.toy_mdps import gridworld as gridworld
    from fastml.rl.value_iteration import value_iteration as value_iteration
    from fastml.sequence.brown import BrownClustering as BrownClustering
    from fastml.sequence.hmm import HiddenMarkovModel as HiddenMarkovModel
    from fastml.sequence.perceptron import StructuredPerceptron as StructuredPerceptron
    from fastml.trees.decision_tree import DecisionTreeClassifier as DecisionTreeClassifier
    from fastml.trees.decision_tree import DecisionTreeRegressor as DecisionTreeRegressor
    from fastml.trees.export import export_text as export_text
    from fastml.trees.one_r import OneRClassifier as OneRClassifier
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'fastml' has no attribute {name!r}")
        return getattr(import_module(f"fastml.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
