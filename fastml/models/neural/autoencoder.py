"""An autoencoder with a mirrored decoder, trained on the squared reconstruction error."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.checks import check_rows, column_names
from fastml.core.estimator import Transformer
from fastml.core.model_file import State
from fastml.core.parameters import one_of, parameter
from fastml.core.rows import Rows
from fastml.core.targets import check_weights
from fastml.linalg.column_stats import weighted_scaler
from fastml.models.linear.base import finite_scores
from fastml.models.neural.activations import ACTIVATIONS
from fastml.models.neural.backprop import NetworkData
from fastml.models.neural.base import NetworkModel, layer_sizes
from fastml.models.neural.network import FeedForward, OptionalScaler, apply_scaler
from fastml.models.neural.targets import NumericTargets
from fastml.models.neural.training import mean_loss_and_score
from fastml.runtime.arrays import Array


class Autoencoder(NetworkModel, Transformer):
    """A network that learns features by reconstructing its input, under the squared error.

    Args:
        hidden_layer_sizes: The units in each layer of the encoder. The last are the features. The decoder mirrors it.
        activation: "tanh", "relu", "logistic" (the sigmoid) or "identity". The decoder's last layer has none.
        standardize: Rescale X if it is over half full or holds values beyond ±1. All columns share one factor.
        tol: Relative to the variance of X.

    The other parameters are those of `MLPClassifier`.

    >>> X = np.outer(np.arange(10.0), [1, 2, 3])
    >>> model = Autoencoder(1, "identity", learning_rate_init=0.01).fit(X)
    >>> features = model.transform([[4, 8, 12]])
    >>> features.shape, model.inverse_transform(features).round()
    ((1, 1), array([[ 4.,  8., 12.]]))
    """

    _preserves_dtype = True

    hidden_layer_sizes: Sequence[int] | int = parameter((32,), layer_sizes(1), positional=True)
    activation: str = parameter("tanh", one_of(*ACTIVATIONS), positional=True)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn to reconstruct the rows. y is ignored."""
        self._fit(_reconstruction_data(self._training_rows(X), sample_weight), column_names(X))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch."""
        self._partial_fit(_reconstruction_data(self._batch_rows(X), sample_weight), column_names(X))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: Any) -> Array:
        """The learnt features: the outputs of the encoder's last layer."""
        encoder, _ = self._encoder_and_decoder()
        features = encoder.outputs(self._matching_rows(X), self._n_threads)
        ACTIVATIONS[encoder.activation].apply(features)
        return features

    def inverse_transform(self, X: Any) -> Array:
        """The dense rows that the decoder builds from these features."""
        (_, decoder), rows = self._encoder_and_decoder(), check_rows(X, self._n_threads)
        if rows.n_columns != self.n_components_:
            raise ValueError(f"X has {rows.n_columns} columns, but the model has {self.n_components_} features.")
        return decoder.outputs(rows, self._n_threads)

    def reconstruction_error(self, X: Any) -> Array:
        """Each row's squared distance from its reconstruction. Outliers have large ones."""
        network = self._fitted_network()
        rows = network.inputs(self._matching_rows(X), self._n_threads)

        def losses(block: range, scores: Array) -> Array:
            return NumericTargets(rows).losses(np.arange(block.start, block.stop), scores)

        factor = 1.0 if network.input_scaler is None else network.input_scaler.factors[0]
        return finite_scores(2 * np.concatenate(network.map_scores(losses, rows, self._n_threads)) / factor**2)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The fraction of the rows' variance that the reconstruction explains."""
        network = self._fitted_network()
        data = _reconstruction_data(network.inputs(self._matching_rows(X), self._n_threads), sample_weight)
        return mean_loss_and_score(network, data, self._n_threads)[1]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """autoencoder0, autoencoder1 and so on. The names of the inputs play no part."""
        return np.array([f"autoencoder{k}" for k in range(self.n_components_)], object)

    @property
    def n_components_(self) -> int:
        """The number of features that `transform` gives."""
        return self._encoder_and_decoder()[0].layers[-1].shape[1]

    def _encoder_and_decoder(self) -> tuple[FeedForward, FeedForward]:
        network = self._fitted_network()
        middle = len(network.layers) // 2
        encoder = network._replace(layers=network.layers[:middle], output_scaler=None)
        return encoder, network._replace(layers=network.layers[middle:], input_scaler=None)

    def _used_columns(self, rows: Rows) -> None:
        """The rows are the targets too, and the decoder has an output for every column."""

    def _sizes(self, raw: NetworkData) -> list[int]:
        *encoder, n_columns = super()._sizes(raw)
        return [*encoder, *reversed(encoder[:-1]), n_columns]

    def _fit_scalers(self, raw: NetworkData, scale_inputs: bool) -> tuple[OptionalScaler, OptionalScaler]:
        scaler = weighted_scaler(raw.rows, raw.weights, self._n_threads, isotropic=True) if scale_inputs else None
        return scaler, scaler

    def _scaled_data(
        self, raw: NetworkData, input_scaler: OptionalScaler, output_scaler: OptionalScaler, dtype: DTypeLike
    ) -> NetworkData:
        return _reconstruction_data(apply_scaler(raw.rows, input_scaler, dtype, self._n_threads), raw.weights)

    def _restore(self, state: State) -> None:
        super()._restore(state)
        if len(self._network.layers) % 2 or self._network.used or self.n_outputs_ != self.n_features_in_:
            raise ValueError("the decoder does not fit the encoder")


def _reconstruction_data(rows: Rows, sample_weight: Any) -> NetworkData:
    return NetworkData(rows, NumericTargets(rows), check_weights(sample_weight, rows.n_rows))
