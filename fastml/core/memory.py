"""The type of an array, for the annotations of custom estimators."""

from fastml.runtime.arrays import Array as Array
