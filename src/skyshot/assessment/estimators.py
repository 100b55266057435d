"""The stratified estimators of accuracy and area, with 95% intervals.

For points, estimates and variances are equations 1 to 11 of Olofsson et al. 2014, "Good practices for
estimating area and assessing accuracy of land change". The pixels of a polygon form one cluster.

A normal interval has no width where a sample shows no error, and so misses a rare class that hides in a large
stratum. So each interval here is also wide enough for as much error as the sample would miss altogether one
time in twenty: about three points' worth of ground. That changes none of the paper's figures.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

Z = 1.96
# With fewer degrees of freedom, Student's t takes the place of Z.
LARGE_SAMPLE = 30
FEWEST_UNITS = 5
# With fewer errors, or fewer right answers, a proportion is far from normal.
FEWEST_FOR_NORMAL = 5
# The share of the map that may lie in strata with too few units. All of it is added to the margins.
MOST_THIN = 0.05
# A reference that covers this much of some ground is a census of it.
COMPLETE = 0.99


class Observations(NamedTuple):
    """A row for each sampling unit in each stratum that it touches. A unit is a point or a polygon."""

    units: np.ndarray
    strata: np.ndarray
    classes: np.ndarray
    """By the reference. A stratum and its class have the same number."""
    pixels: np.ndarray
    """How many it covers. A point covers none, so its stratum is never exhausted."""
    sizes: np.ndarray


class Estimate(NamedTuple):
    value: float | None
    margin: float | None
    """Half the 95% interval. None where the sample cannot support one."""

    def times(self, factor: float) -> Estimate:
        """Without the noise of arithmetic, which would take an accuracy past 100."""
        return Estimate(*(None if each is None else round(float(each * factor), 9) for each in self))


UNKNOWN = Estimate(None, None)


class Estimator:
    """Everything is a share of the map, from 0 to 1. `sizes` and `pixels` are each class's in the map."""

    def __init__(self, seen: Observations, sizes: np.ndarray, pixels: np.ndarray) -> None:
        self.seen, self.count = seen, len(sizes)
        self.weights = sizes / sizes.sum()
        totals = self._by_stratum(seen.sizes)
        self.sampled = totals > 0
        self._parts = seen.sizes / totals[seen.strata]
        self.matrix = np.zeros((self.count, self.count))
        """The error matrix in shares of the map: strata × reference classes."""
        np.add.at(self.matrix, (seen.strata, seen.classes), self._parts * self.weights[seen.strata])
        squares = self._by_stratum(self._parts**2)
        self.units = np.divide(1, squares, out=np.zeros(self.count), where=self.sampled)
        """Kish's effective number. For points it is their number; polygons of uneven size count for less."""
        fractions = self._by_stratum(seen.pixels) / np.maximum(pixels, 1)
        self._unseen = (1 - fractions).clip(0)
        self.thin = (self.units.round() < FEWEST_UNITS) & (fractions < COMPLETE) & (pixels > 0)
        self.slack = float(self.weights[self.thin].sum())
        self.unsampled = float(self.weights[~self.sampled].sum())
        missed = 1 - 0.05 ** (1 / np.maximum(self.units, 1))
        self._hidden = np.where(self.thin, 0, self.weights * missed * self._unseen)
        """In each stratum, the ground that its sample would miss one time in twenty."""

    def accuracy(self) -> Estimate:
        """Of the strata that have a sample."""
        right, whole = np.trace(self.matrix), self.matrix.sum()
        if self.slack > MOST_THIN:
            return Estimate(right / whole, None)
        margin = self._normal_margin(self.seen.strata == self.seen.classes)
        return Estimate(
            right / whole, max(margin, self._hidden.max() - min(right, whole - right)) + self.slack
        )

    def users_accuracy(self, k: int) -> Estimate:
        if not self.sampled[k]:
            return UNKNOWN
        right, mapped = self.matrix[k, k], self.weights[k]
        if self.thin[k]:
            return Estimate(right / mapped, None)
        normal = self._normal_margin((self.seen.strata == k) & (self.seen.classes == k)) / mapped
        rarer, units = max(0, min(right, mapped - right)) / mapped, self.units[k]
        margin = max(normal, self._hidden[k] / mapped - rarer)
        if round(rarer * units) < FEWEST_FOR_NORMAL:
            jeffreys = betaincinv(rarer * units + 0.5, (1 - rarer) * units + 0.5, 0.975)
            margin = max(margin, (jeffreys - rarer) * np.sqrt(self._unseen[k]))
        return Estimate(right / mapped, margin)

    def producers_accuracy(self, k: int) -> Estimate:
        right, true = self.matrix[k, k], self.matrix[:, k].sum()
        if not true or self.unsampled > MOST_THIN or (self.weights[k] and not self.sampled[k]):
            return UNKNOWN
        ratio, omitted = right / true, true - right
        if self.thin[k] or self.slack > MOST_THIN:
            return Estimate(ratio, None)
        normal = self._normal_margin((self.seen.classes == k) * ((self.seen.strata == k) - ratio)) / true
        most_omitted, most_right = max(omitted, self._hidden_outside(k)), max(right, self._hidden[k])
        lowest, highest = right / (right + most_omitted), most_right / (most_right + omitted)
        slack = ratio - right / (true + self.slack)
        return Estimate(ratio, max(normal, ratio - lowest, highest - ratio) + slack)

    def area(self, k: int) -> Estimate:
        """What lies in a small stratum without a sample is missing from the estimate, but in its margin."""
        if self.unsampled > MOST_THIN or (self.weights[k] and not self.sampled[k]):
            return UNKNOWN
        right, true = self.matrix[k, k], self.matrix[:, k].sum()
        if self.thin[k] or self.slack > MOST_THIN:
            return Estimate(true, None)
        omitted, committed = true - right, self.weights[k] - right
        unseen = self._hidden_outside(k) - omitted, self._hidden[k] - min(right, committed)
        return Estimate(true, max(self._normal_margin(self.seen.classes == k), *unseen) + self.slack)

    def _normal_margin(self, values: np.ndarray) -> float:
        """Of the map's mean of a value that each observation has."""
        strata, parts = self.seen.strata, self._parts
        residuals = values - self._by_stratum(parts * values)[strata]
        # For n points, 1 - parts is the (n - 1) / n of a sample variance.
        correction = np.sqrt(np.where(self.thin, 0, self._unseen)[strata] / np.maximum(1 - parts, 1e-12))
        terms = self.weights[strata] * parts * residuals * correction
        variance = (np.bincount(self.seen.units, terms) ** 2).sum()
        if variance < 1e-24:
            return 0.0
        within = self._by_stratum(terms**2)
        freedom = within.sum() ** 2 / (within**2 / np.maximum(self.units - 1, 1)).sum()  # Satterthwaite's
        return float((Z if freedom >= LARGE_SAMPLE else stdtrit(freedom, 0.975)) * np.sqrt(variance))

    def _hidden_outside(self, k: int) -> float:
        return np.delete(self._hidden, k).max(initial=0)

    def _by_stratum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.seen.strata, values, self.count)
