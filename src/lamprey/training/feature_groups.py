"""The kernel: a weighted sum over small groups of features.

A wild value spoils only its own groups, and the others still tell which chunks are alike. Within
a group, with s its sharpness and d = s x.y,

    k(x, y) = exp(-s |x|^2 / 2) exp(-s |y|^2 / 2) (1 + d + d^2)

That is a Gaussian kernel with exp(d) cut short. A fit is then one quadratic form for each group,
whose size and speed do not depend on the chunks that it learned from.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lamprey.common.arrays import Array

# One family of groups holds all channels at this many neighbouring bases.
NEIGHBOURS = 2
# The other holds one channel along a stretch of at most this many, since a form's size is the
# square of its group's. It has this share of the weight.
STRETCH = 32
CHANNELS_SHARE = 0.3
# The sharpness of a group whose variances add up to 1.
SHARPNESS = 2.0


@dataclass(frozen=True, eq=False)
class Family:
    """Groups of one size. Points are (chunks, channels, bases)."""

    members: Array
    """(groups, size): places in a flattened point."""
    sharpness: Array
    weights: Array

    def split(self, points: Array) -> tuple[Array, Array]:
        """Returns the points as (groups, chunks, size), and their envelopes."""
        parts = points.reshape(len(points), -1).astype(float)[:, self.members].swapaxes(0, 1)
        return parts, np.exp(-self.sharpness[:, None] * (parts**2).sum(axis=2) / 2)

    def similarities(self, points: Array) -> Array:
        """Returns the kernel of each pair of points, as (d + 1/2)^2 + 3/4 under the envelopes."""
        parts, envelopes = self.split(points)
        envelopes *= np.sqrt(self.weights)[:, None]
        total, half = 0.75 * envelopes.T @ envelopes, np.full(len(points), np.sqrt(0.5))
        products = np.empty_like(total)
        for x, envelope, sharpness in zip(parts, envelopes, self.sharpness, strict=True):
            lifted = np.sqrt(envelope)[:, None] * np.c_[np.sqrt(sharpness) * x, half]
            np.matmul(lifted, lifted.T, out=products)
            total += np.square(products, out=products)
        return total

    def forms(self, points: Array, coefficients: Array) -> "Forms":
        """Returns the sum of the kernel at each point times its coefficients, one for a class."""
        parts, envelopes = self.split(points)
        weights = (self.weights[:, None] * envelopes)[:, None] * coefficients.T
        sharpness = self.sharpness[:, None, None]
        quadratic = [
            [(x.T * row) @ x for row in rows] for x, rows in zip(parts, weights, strict=True)
        ]
        return Forms(
            family=self,
            constant=weights.sum(axis=2),
            linear=sharpness * (weights @ parts),
            quadratic=sharpness[:, None] ** 2 * np.array(quadratic),
        )


@dataclass(frozen=True, eq=False)
class Forms:
    """For each class, the sum over groups of envelope * (constant + linear.x + x.quadratic.x)."""

    family: Family
    constant: Array
    """(groups, classes)"""
    linear: Array
    """(groups, classes, size)"""
    quadratic: Array
    """(groups, classes, size, size)"""

    def __call__(self, points: Array) -> Array:
        parts, envelopes = self.family.split(points)
        total = envelopes.T @ self.constant
        for x, envelope, linear, quadratic in zip(
            parts, envelopes, self.linear, self.quadratic, strict=True
        ):
            total += envelope[:, None] * ((x @ quadratic + linear[:, None]) * x).sum(axis=2).T
        return total


def feature_groups(points: Array, importance: Array) -> list[Family]:
    """Returns both families. A group weighs as much as its features' `importance` adds up to."""
    _, channels, bases = points.shape
    by_channel = np.arange(channels * bases).reshape(channels, bases)
    windows = sliding_window_view(by_channel, min(NEIGHBOURS, bases), axis=1).swapaxes(0, 1)
    starts = np.linspace(0, max(bases - STRETCH, 0), -(-bases // STRETCH)).astype(int)
    stretches = sliding_window_view(by_channel, min(STRETCH, bases), axis=1)[:, starts]
    variances = points.var(axis=0, dtype=float).ravel()

    def family(members: Array, share: float) -> Family:
        weights = importance.ravel()[members].sum(axis=1, dtype=float)
        sharpness = SHARPNESS / np.maximum(variances[members].sum(axis=1), 1e-6)
        return Family(members, sharpness, share * weights / max(weights.sum(), 1e-12))

    return [
        family(windows.reshape(len(windows), -1), 1 - CHANNELS_SHARE),
        family(stretches.reshape(-1, stretches.shape[2]), CHANNELS_SHARE),
    ]
