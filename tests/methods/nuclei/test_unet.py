import numpy as np
import pytest
from scipy.linalg import polar
from scipy.ndimage import correlate

from graphseg.methods.nuclei import unet
from graphseg.methods.nuclei.affinities import WorkingGrid
from graphseg.methods.nuclei.convolution import convolve
from graphseg.methods.nuclei.fine_tuning import _Muon, fine_tuned
from graphseg.methods.nuclei.unet import Example, UNet, shipped


@pytest.mark.parametrize(("shape", "side"), [((2, 2), 3), ((5, 7), 1), ((3, 4, 5), 3)])
def test_a_layer_is_a_sum_of_correlations(rng, shape, side):
    source = rng.standard_normal((*shape, 3), np.float32)
    kernel = rng.standard_normal((*[side] * len(shape), 3, 32), np.float32)
    bias, border = rng.standard_normal(32, np.float32), [(1, 1)] * len(shape) + [(0, 0)]
    sums = [
        sum(correlate(source[..., i], kernel[..., i, o], mode="constant") for i in range(3))
        for o in range(32)
    ]
    expected = np.pad(np.maximum(np.stack(sums, axis=-1) + bias, 0), border)
    assert convolve(np.pad(source, border), kernel, bias, 0.0) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["nuclei2d", "cells3d"])
def test_every_gradient_matches_finite_differences(rng, name):
    network = shipped(name)
    shape = (2 * network.stride,) * network.ndim
    example = Example(*(rng.random((*shape, n), np.float32) for n in (3, 8, 8)))
    arrays, count = [*network.kernels, *network.biases], len(network.kernels)

    def loss(number, change):
        changed = [a + change if i == number else a for i, a in enumerate(arrays)]
        logits = UNet(changed[:count], changed[count:]).predict(example.inputs, slice(8))
        logits = np.moveaxis(logits, 0, -1).astype(float)
        return (
            (example.weights * (np.logaddexp(0, logits) - example.targets * logits)).sum(-1).mean()
        )

    for number, gradient in enumerate(network.gradients(example)):
        change = gradient * np.float32(1e-3 / np.sum(gradient**2))
        assert loss(number, change) - loss(number, -change) == pytest.approx(2e-3, rel=0.1), number


def test_muon_steps_along_the_polar_factor_of_the_gradient(rng):
    kernel, gradient = rng.standard_normal((2, 3, 3, 8, 16), np.float32)
    norms = np.linalg.norm(kernel.reshape(-1, 16), axis=0)
    expected = polar(gradient.reshape(-1, 16))[0] * norms
    assert _Muon(kernel).direction(gradient).reshape(-1, 16) == pytest.approx(expected, abs=0.01)


def test_fine_tuning_moves_a_copy_toward_its_targets(rng):
    network, inputs = shipped("nuclei2d"), rng.standard_normal((16, 16, 3), np.float32)
    before, ones = network.predict(inputs, slice(1)), np.ones((16, 16, 1), np.float32)
    tuned = fine_tuned(network, lambda: [Example(inputs, ones, ones)], 30)
    assert tuned.predict(inputs, slice(1)).mean() > before.mean() + 2
    assert np.array_equal(network.predict(inputs, slice(1)), before)


def test_blocks_give_what_the_whole_gives(rng, monkeypatch):
    network, inputs = shipped("nuclei2d"), rng.standard_normal((32, 304, 3), np.float32)
    whole = network.predict(inputs, slice(1))
    monkeypatch.setattr(unet, "_BLOCK_PIXELS", 32 * 170)
    assert network.predict(inputs, slice(1)) == pytest.approx(whole, abs=0.1)


@pytest.mark.parametrize("zoom", [0.3, 1, 1.7])
def test_a_tiles_working_grid_is_part_of_the_whole_one(zoom):
    whole = WorkingGrid.covering((200,), [slice(0, 200)], [zoom], 8)
    tile = WorkingGrid.covering((70,), [slice(-61, 139)], [zoom], 8)
    steps = (tile.starts[0] + 61 - whole.starts[0]) * zoom
    assert steps / 8 == pytest.approx(round(steps / 8))
    ramp, turned = np.arange(200, dtype=np.float32), whole.flipped([0])
    assert turned.restore(turned.sample(ramp))[10:-10] == pytest.approx(ramp[10:-10], abs=0.1)
