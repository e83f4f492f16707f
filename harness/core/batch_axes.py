"""Samples are read with the batch first. A model may take it on another axis, or take one value for all."""

from collections.abc import Mapping

import numpy as np

from harness.core.arrays import Arrays

BatchAxes = Mapping[str, int | None]  # 0 for a name that is left out


def as_taken(rows: Arrays, axes: BatchAxes) -> Arrays:
    feed = dict(rows)
    for name, array in rows.items():
        if (axis := axes.get(name, 0)) != 0:
            feed[name] = (array[0, ...] if axis is None else np.moveaxis(array, 0, axis)).copy()
    return feed


def batch_size(feed: Arrays, axes: BatchAxes) -> int:
    sizes = (array.shape[axis] for name, array in feed.items() if (axis := axes.get(name, 0)) is not None)
    return next(sizes, 1)


def as_rows(feed: Arrays, axes: BatchAxes) -> Arrays:
    """Undoes `as_taken`."""
    rows = dict(feed)
    for name, array in feed.items():
        if (axis := axes.get(name, 0)) is None:
            rows[name] = np.broadcast_to(array, (batch_size(feed, axes), *array.shape))
        elif axis:
            rows[name] = np.moveaxis(array, axis, 0)
    return rows
