"""Laying a round's steps out as a rollout [rows, steps], however many each ring has gained."""

from typing import NamedTuple

import numpy as np


class Arrangement(NamedTuple):
    """Each array is [rows, steps]. It refers to a flat list of steps, by ring and then in time."""

    places: np.ndarray  # In that list.
    acted: np.ndarray  # Or else the place only fills its row.

    @classmethod
    def by_ring(cls, ring: np.ndarray, rings: int, width: int) -> "Arrangement":
        """Give each ring a row, which repeats its last step as padding."""
        counts, steps = np.bincount(ring, minlength=rings)[:, None], np.arange(width)
        ends = counts.cumsum()[:, None]
        return cls(np.minimum(ends - counts + steps, ends - 1), steps < counts)

    @classmethod
    def end_to_end(cls, count: int, width: int) -> "Arrangement":
        """Fill rows with one ring's steps after another's. The first steps fill up the last row."""
        places = np.resize(np.arange(count), (-(-count // width), width))
        return cls(places, np.ones(places.shape, bool))

    def breaks(self, ring: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Flag each step that the next in its row does not continue."""
        ring, index = ring.take(self.places), index.take(self.places)
        found = np.ones(ring.shape, bool)
        found[:, :-1] = (np.diff(ring) != 0) | (np.diff(index) != 1)
        return found
