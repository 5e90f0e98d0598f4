"""Validation of `classes` and `y` in `partial_fit`."""

from typing import Any

from fastml.core.targets import check_labels, encode_labels, look_up_codes
from fastml.runtime.arrays import Array


def check_partial_fit_classes(classes: Any, known: Array | None) -> Array:
    """The sorted classes. `known` holds those of earlier calls, which `classes` must match if it is given."""
    if classes is not None:
        classes, _ = encode_labels(check_labels(classes, len(classes)))
        if known is not None and classes.tolist() != known.tolist():
            raise ValueError(f"classes is {classes.tolist()}, but it was {known.tolist()} in the first call.")
    elif (classes := known) is None:
        raise ValueError("The first call to partial_fit needs classes, a list of all labels.")
    return classes


def encode_batch_labels(classes: Array, y: Any, n_rows: int) -> Array:
    """Each row's position in `classes`, which must hold every label."""
    labels = check_labels(y, n_rows)
    codes = look_up_codes(classes, labels)
    if codes.min() < 0:
        raise ValueError(f"The label {labels.tolist()[codes.argmin()]!r} is not among the classes.")
    return codes
