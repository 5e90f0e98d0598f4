"""A feed-forward network: its weights and scalers, their initialisation, and the forward pass."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.checks import checked_squared_norms
from fastml.core.model_file import State
from fastml.core.parameters import one_of
from fastml.core.rows import BLOCK_ENTRIES, Csr, Rows, in_precision
from fastml.linalg.column_stats import ColumnScaler
from fastml.linalg.weight_tiles import multiply_subset, read_only_tile
from fastml.models.linear.base import finite_scores
from fastml.models.neural.activations import ACTIVATIONS
from fastml.models.neural.used_columns import UsedColumns, non_zero_columns, restored_columns
from fastml.runtime.arrays import Array, aligned_zeros, check_fits, read_only
from fastml.runtime.blas import single_threaded_blas
from fastml.runtime.threads import check_cancelled, parallel_map, split_by_cost

SPARSE_COST = 8  # A product with a sparse entry waits for memory, and takes as long as this many in BLAS.
_BLOCK_PRODUCTS, _BLOCK_ROWS = 2**26, 32
# Outputs whose mean lies further from zero are float64, or rounding would hide their variance.
_MAX_FLOAT32_STDS = 1000

OptionalScaler: TypeAlias = ColumnScaler | None  # None leaves the columns as they are.


class FeedForward(NamedTuple):
    """Each layer is a matrix of inputs by outputs, with the intercepts in one more row."""

    layers: list[Array]
    activation: str
    input_scaler: OptionalScaler
    output_scaler: OptionalScaler
    used: UsedColumns | None = None  # The columns that the first layer and `input_scaler` cover. None is all.

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layers[0].dtype

    @property
    def n_columns(self) -> int:
        return self.used.n_columns if self.used else len(self.layers[0]) - 1

    def inputs(self, rows: Rows, n_threads: int) -> Rows:
        return apply_scaler(self.used.select(rows) if self.used else rows, self.input_scaler, self.dtype, n_threads)

    def expanded(self) -> "FeedForward":
        """The same network, with weights for every column."""
        if self.used is None:
            return self
        layers, scaler = [self.used.expanded(self.layers[0]), *self.layers[1:]], None
        if self.input_scaler is not None:
            scaler = ColumnScaler(np.zeros(self.n_columns), np.ones(self.n_columns))
            scaler.offsets[self.used.columns], scaler.factors[self.used.columns] = self.input_scaler
        return self._replace(layers=layers, input_scaler=scaler, used=None)

    def forward(self, rows: Rows, block: range) -> Array:
        """The last layer's pre-activations, for a block of scaled rows."""
        first, *others = self.layers
        if isinstance(rows, Csr):
            z = sparse_affine(rows, np.arange(block.start, block.stop), first)
        else:
            z = rows.table()[block.start : block.stop] @ first[:-1] + first[-1]
        for layer in others:
            ACTIVATIONS[self.activation].apply(z)
            z = z @ layer[:-1]
            z += layer[-1]
        return z

    def map_scores(self, function: Callable[[range, Array], Any], rows: Rows, n_threads: int) -> list[Any]:
        """`function(block, scores)` for blocks of the rows, so that no hidden layer is ever held for all of them."""
        first, *others = self.layers
        first_cost = first.shape[1] * (SPARSE_COST if isinstance(rows, Csr) else 1)
        other_cost = sum(layer.size for layer in others) + 64 * sum(layer.shape[1] for layer in self.layers)
        work = rows.work() * float(first_cost) + np.arange(rows.n_rows + 1.0) * other_cost

        @np.errstate(all="ignore")
        def run(block: range) -> Any:
            return function(block, self.forward(rows, block))

        with single_threaded_blas():
            return parallel_map(run, split_by_cost(work, max(_BLOCK_PRODUCTS, _BLOCK_ROWS * other_cost)), n_threads)

    def outputs(self, rows: Rows, n_threads: int) -> Array:
        """The last layer's scores, for unscaled rows and on the scale of y."""
        shape, scaler = (rows.n_rows, self.layers[-1].shape[1]), self.output_scaler
        what = f"A result of {shape[0]:,} by {shape[1]:,} numbers"
        is_far = scaler is not None and np.abs(scaler.offsets * scaler.factors).max() > _MAX_FLOAT32_STDS
        dtype = np.dtype(np.float64) if is_far else self.dtype
        check_fits(shape[0] * shape[1] * dtype.itemsize, what, "Pass X in parts.")
        out = np.empty(shape, dtype)

        def keep(block: range, z: Array) -> None:
            out[block.start : block.stop] = z if scaler is None else z / scaler.factors + scaler.offsets
            finite_scores(out[block.start : block.stop])

        self.map_scores(keep, self.inputs(rows, n_threads), n_threads)
        return out

    def unscaled_layers(self) -> list[Array]:
        """Read-only layers with the scalers folded in."""
        layers = list(self.layers)
        if self.input_scaler is not None:
            layers[0] = layers[0].copy()
            self.input_scaler.unscale_model(layers[0][:-1], layers[0][-1])
        if self.output_scaler is not None:
            layers[-1] = (layers[-1] / self.output_scaler.factors).astype(self.dtype)
            layers[-1][-1] += self.output_scaler.offsets
        return list(map(read_only, layers))

    def saved(self) -> dict[str, Any]:
        scaler = {"input_units": _saved_scaler(self.input_scaler), "output_units": _saved_scaler(self.output_scaler)}
        return {"layers": self.layers, "activation": self.activation, **scaler, "used": self.used and self.used.saved()}


def apply_scaler(rows: Rows, scaler: OptionalScaler, dtype: DTypeLike, n_threads: int) -> Rows:
    """The scaled rows, in the network's precision."""
    if scaler is not None:
        with np.errstate(over="ignore"):
            rows = scaler.transform(in_precision(rows, np.promote_types(dtype, rows.data.dtype)))
    checked_squared_norms(rows, n_threads, dtype)
    return in_precision(rows, dtype)


def _saved_scaler(scaler: OptionalScaler) -> dict[str, Array] | None:
    return None if scaler is None else {"origins": scaler.offsets, "factors": scaler.factors}


def _restored_scaler(saved: dict[str, Array] | None, n_columns: int) -> OptionalScaler:
    if saved is None:
        return None
    scaler = ColumnScaler(*(State(saved).array(name, (n_columns,), np.float64) for name in ("origins", "factors")))
    if scaler.factors.min() <= 0:
        raise ValueError("a column's scale is not positive")
    return scaler


def sparse_affine(rows: Csr, indices: Array, layer: Array) -> Array:
    z = multiply_subset(rows, indices, read_only_tile(layer))
    z += layer[-1]
    return z


def random_layers(rows: Rows, sizes: Sequence[int], activation: str, rng: np.random.Generator) -> list[Array]:
    """Glorot-uniform layers, as in scikit-learn. Columns that the rows never use get zeros, so they add no noise."""
    layers: list[Array] = []
    for n_inputs, n_outputs in pairwise([rows.n_columns, *sizes]):
        drawn = np.arange(n_inputs + 1) if layers else np.append(non_zero_columns(rows), n_inputs)
        bound = ((2 if activation == "logistic" else 6) / (len(drawn) - 1 + n_outputs)) ** 0.5
        layers.append(aligned_zeros((n_inputs + 1, n_outputs), rows.data.dtype))
        for part in np.array_split(drawn, min(len(drawn), len(drawn) * n_outputs // BLOCK_ENTRIES + 1)):
            check_cancelled()
            layers[-1][part] = (rng.random((len(part), n_outputs), np.float32) - 0.5) * (2 * bound)
    return layers


def restored_network(state: State) -> FeedForward:
    """The result of `FeedForward.saved`, from a file that may have been altered."""
    one_of(*ACTIVATIONS).check("activation", state["activation"])
    layers = [State(layer=layer).array("layer", (None, None), np.float32, np.float64) for layer in state["layers"]]
    is_chain = all(low.shape[1] + 1 == len(high) and low.dtype == high.dtype for low, high in pairwise(layers))
    if not (layers and is_chain and all(len(layer) > 1 and layer.size for layer in layers)):
        raise ValueError("the layers do not fit together")
    input_scaler = _restored_scaler(state["input_units"], len(layers[0]) - 1)
    output_scaler = _restored_scaler(state["output_units"], layers[-1].shape[1])
    used = restored_columns(state["used"], len(layers[0]) - 1)
    return FeedForward(layers, state["activation"], input_scaler, output_scaler, used)
