"""The deviation of white noise, from the fine detail of an image's flattest blocks.

White noise is independent from one cosine coefficient to the next. So blocks are chosen by their
coarse coefficients and measured by their fine ones, and the choice does not bias the measure.
"""

from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from lista.encoders.conv_lista import SIDE, cosine_filters

FINE = 28  # of a block's 64 coefficients
ROUNDS = 6
SHARPNESS = 12.0  # a block whose coarse variance is r times the noise's counts 1 / r**this
CLIPPED_COST = 1.5  # each pixel at 0 or 1 has lost noise, and divides its block's weight by e**this
CONSTANT, CONSTANT_COST = 1e-12, 1e3  # a border or a mask has no noise, and tells nothing
DRAWN = 0.5  # if this share of the other blocks' pixels equal the next, they are lines or text
_FILTERS = cosine_filters(SIDE * SIDE, 1)[1:]


def noise_levels(batch: Tensor) -> Tensor:
    """One for each image of (N, C, H, W), whose sides are at least a block's."""
    planes = batch.flatten(0, 1)[:, None]
    squares = conv2d(planes, _FILTERS.to(planes), stride=SIDE).square()
    marks = (planes == 0) | (planes == 1), planes == planes.roll(1, 3)
    shares = (avg_pool2d(mark.to(planes.dtype), SIDE) for mark in marks)
    coarse, fine, clipped, repeated = (
        part.mean(1).unflatten(0, batch.shape[:2]).flatten(1)
        for part in (squares[:, :-FINE], squares[:, -FINE:], *shares)
    )
    prior = -CLIPPED_COST * SIDE**2 * clipped - CONSTANT_COST * (fine < CONSTANT)
    weights = prior.softmax(1)
    for _ in range(ROUNDS):
        variance = (weights * fine).sum(1, keepdim=True)
        excess = (coarse / (variance + CONSTANT)).clamp(min=1).log()
        weights = (prior - SHARPNESS * excess).softmax(1)
    noisy = ((repeated - DRAWN) * (fine >= CONSTANT)).sum(1) < 0
    return (weights * fine).sum(1).sqrt() * noisy
