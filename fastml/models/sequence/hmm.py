"""The hidden Markov model with categorical emissions (Rabiner 1989). Its attributes follow hmmlearn's."""

from typing import Any, Self

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import FLAG, NON_NEGATIVE, NONE, SEED, Seed, draw_seed, integer, one_of, parameter, up_to
from fastml.core.targets import labels_are_mostly_unique
from fastml.models.bayes.counting import MAX_COUNT, normalized, warn_em_not_converged
from fastml.models.sequence.base import Tagger
from fastml.models.sequence.baum_welch import EmProblem, EmResult
from fastml.models.sequence.encoding import Sequences, accuracy, as_sequences, as_tags, split_sequences, to_values
from fastml.models.sequence.hmm_tables import HmmTables, Observations, check_table_size, path_counts
from fastml.models.sequence.trellis import MAX_STATES, Trellis
from fastml.runtime.arrays import Array, check_fits, read_only
from fastml.runtime.threads import parallel_map


class HiddenMarkovModel(Tagger):
    """A first-order hidden Markov model over discrete symbols, fitted by counting tags or by EM.

    X is a list of sequences of strings, numbers or other hashable symbols. None is a missing observation.

    Args:
        n_states: The number of states, for unsupervised learning.
        smoothing: The pseudo-count that is added to every count.
        em: "soft" is Baum-Welch, and "hard" is Viterbi training.
        max_iter: The maximum number of EM iterations.
        tol: Stop once an iteration improves the objective by at most this per token. None runs all iterations.
        n_init: The number of random restarts of EM. The best is kept.
        warm_start: Without tags, start EM from the current tables.
        random_state: Seeds the initialisation.
        n_jobs: Threads. None is every core.

    Attributes:
        states_, symbols_: Lists, in the order of the tables.
        startprob_, transmat_, emissionprob_: The initial, transition and emission probabilities.
        objectives_: The EM objective before each iteration.
        n_iter_: The number of EM iterations.

    >>> model = HiddenMarkovModel().fit([["dogs", "bark"], ["birds", "sing"]], [["N", "V"], ["N", "V"]])
    >>> model.predict([["cats", "sing"]])
    [['N', 'V']]
    """

    n_states: int | None = parameter(None, NONE | integer(1, MAX_STATES), positional=True)
    smoothing: float = parameter(0.001, up_to(MAX_COUNT))
    em: str = parameter("soft", one_of("soft", "hard"))
    max_iter: int = parameter(1000, integer(1))
    tol: float | None = parameter(1e-6, NONE | NON_NEGATIVE)
    n_init: int = parameter(1, integer(1))
    warm_start: bool = parameter(False, FLAG)
    random_state: Seed = parameter(0, SEED)

    @classmethod
    def from_tables(
        cls, startprob: Any, transmat: Any, emissionprob: Any, *, states: Any = None, symbols: Any = None, **params: Any
    ) -> Self:
        """A model with these probabilities. States and symbols are numbered from 0, unless they are listed."""
        tables = HmmTables.from_probabilities(startprob, transmat, emissionprob, states, symbols)
        return cls(len(tables.states)).set_params(**params)._set_fitted(EmResult(tables, []))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit by counting if y gives tags, and otherwise by EM."""
        self._check_params()
        sequences = as_sequences(X)
        symbols, smoothing = sequences.tokens.distinct(), float(self.smoothing)
        if not symbols:
            raise ValueError("X holds no symbols.")
        if labels_are_mostly_unique(len(symbols), len(sequences.tokens)) and float in set(map(type, symbols)):
            raise ValueError("X seems to hold measurements, and this model needs symbols. Bin them, as by np.digitize.")
        if y is None:
            result = self._fit_em(sequences, symbols)
            if not result.has_converged:
                warn_em_not_converged(self.max_iter)
            return self._set_fitted(result)
        tags, states = as_tags(y, sequences.offsets)
        self._check_size(tags, symbols)
        trellis = Trellis(sequences.offsets, len(tags))
        counts = path_counts(trellis, states, sequences.tokens.codes_in(symbols), len(symbols))
        return self._set_fitted(EmResult(HmmTables(tags, symbols, *counts, smoothing), []))

    def predict(self, X: Any) -> list[list[Any]]:
        """The Viterbi path of each sequence."""
        return self.decode(X)[1]

    def decode(self, X: Any) -> tuple[Array, list[list[Any]]]:
        """ln p(sequence, its Viterbi path) for each sequence, and those paths."""
        observations = self._observations(X)
        states, log_scales = observations.viterbi(self._n_threads)
        trellis = observations.trellis
        return trellis.sum_by_sequence(log_scales), to_values(states, self._tables.states, trellis.offsets)

    def predict_proba(self, X: Any) -> list[Array]:
        """For each sequence, the posteriors p(state | the whole sequence), of shape (tokens, states)."""
        observations = self._observations(X)
        trellis, passes = observations.trellis, observations.forward_backward()
        check_fits(8 * trellis.n_tokens * trellis.n_states, "The posteriors", "Pass fewer sequences at a time.")
        out = np.empty((trellis.n_tokens, trellis.n_states))

        def fill(block: range) -> None:
            for chunk, posteriors in passes.posteriors(block):
                out[chunk] = normalized(posteriors[:, : trellis.n_states], 0)  # Rounding errors accumulate.

        parallel_map(fill, trellis.blocks(), self._n_threads)
        observations.check_possible(passes.log_scales)
        return split_sequences(out, trellis.offsets)

    def score_samples(self, X: Any) -> Array:
        """ln p(sequence) for each sequence, which is -inf for an impossible one."""
        observations = self._observations(X)
        passes = observations.forward_backward()
        parallel_map(passes.forward, observations.trellis.blocks(), self._n_threads)
        return observations.trellis.sum_by_sequence(passes.log_scales)

    def score(self, X: Any, y: Any = None) -> float:
        """With tags, the token accuracy. Without, the mean log-likelihood per sequence."""
        if y is None:
            if not len(scores := self.score_samples(X)):
                raise ValueError("There are no sequences to score.")
            return float(scores.mean())
        observations = self._observations(X)
        predicted = observations.viterbi(self._n_threads).states
        return accuracy(predicted, self._tables.states, y, observations.trellis.offsets)

    def sample(
        self, length: int, n_sequences: int = 1, *, random_state: Seed = None
    ) -> tuple[list[list[Any]], list[list[Any]]]:
        """Sample sequences, and return them with their states. Without `random_state`, each call differs."""
        self._check_fitted()
        integer(0).check("length", length)
        integer(0).check("n_sequences", n_sequences)
        SEED.check("random_state", random_state)
        check_fits(48 * (int(length) + 4) * int(n_sequences), "The sample", "Draw it in parts.")
        offsets, tables = np.arange(int(n_sequences) + 1) * int(length), self._tables
        states, symbols = tables.sample(offsets, np.random.default_rng(draw_seed(random_state)))
        return to_values(symbols, tables.symbols, offsets), to_values(states, tables.states, offsets)

    @property
    def startprob_(self) -> Array:
        self._check_fitted()
        return read_only(self._tables.transitions[-1])

    @property
    def transmat_(self) -> Array:
        self._check_fitted()
        return read_only(self._tables.transitions[:-1])

    @property
    def emissionprob_(self) -> Array:
        self._check_fitted()
        return read_only(self._tables.emissions)

    def _fit_em(self, sequences: Sequences, symbols: list[Any]) -> EmResult:
        old = self._tables if self.warm_start and self.__sklearn_is_fitted__() else None
        if old:
            states, symbols = old.states, list(dict.fromkeys([*old.symbols, *symbols]))
        elif self.n_states:
            states = list(range(self.n_states))
        else:
            raise ValueError("Pass the tags as y, or set n_states to learn without them.")
        self._check_size(states, symbols)
        trellis, codes = Trellis(sequences.offsets, len(states)), sequences.tokens.codes_in(symbols)
        problem = EmProblem(states, symbols, trellis, codes, float(self.smoothing), self.em == "hard", self._n_threads)
        if old:
            return problem.run(old.transitions, normalized(old.emissions_of(symbols).T, 0), self.max_iter, self.tol)
        rng = np.random.default_rng(draw_seed(self.random_state))
        results = (problem.run(*problem.random_init(rng), self.max_iter, self.tol) for _ in range(self.n_init))
        return max(results, key=lambda result: result.objectives[-1])

    def _check_size(self, states: list[Any], symbols: list[Any]) -> None:
        if self.n_states not in (None, len(states)):
            raise ValueError(f"n_states is {self.n_states}, but the tags or the warm start have {len(states):,}.")
        check_table_size(len(states), len(symbols))

    def _observations(self, X: Any) -> Observations:
        self._check_fitted()
        return self._tables.observations(as_sequences(X))

    def _set_fitted(self, result: EmResult) -> Self:
        self._tables, self.n_iter_ = result.tables, len(result.objectives)
        self.objectives_ = np.array(result.objectives, np.float64)
        self.states_, self.symbols_ = list(result.tables.states), list(result.tables.symbols)
        return self

    def _state(self) -> dict[str, Any]:
        # Initial tables with zeros have the objective -inf under smoothing, and a model file holds only finite numbers.
        return self._tables.state() | {"objectives": [None if x == -np.inf else x for x in self.objectives_]}

    def _restore(self, state: State) -> None:
        objectives = [-np.inf if x is None else float(x) for x in state.value("objectives", list)]
        self._set_fitted(EmResult(HmmTables.restored(state), objectives))
