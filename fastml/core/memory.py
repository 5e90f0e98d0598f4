"""The documented import path of `Array`, for the annotations of custom estimators."""

from fastml.runtime.arrays import Array as Array
