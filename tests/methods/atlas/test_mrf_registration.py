import numpy as np
import pytest
from scipy import ndimage

import graphseg as gs
from graphseg.imaging.resample import pixel_places, sample
from graphseg.methods.atlas.mrf_registration import ControlPoints, matching_costs, register_group
from graphseg.methods.atlas.registration import Pair


def pair_of(moving, fixed, **options):
    affine = np.eye(fixed.ndim, fixed.ndim + 1)
    return Pair(gs.Image(moving, **options), gs.Image(fixed, **options), affine)


def grains(rng, shape):
    field = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    return 5 + field / field.std()


def error(found, truth):
    return np.linalg.norm((found - truth).T * truth.shape[1:], axis=-1).mean()


@pytest.mark.parametrize("move", [(2,), (0, 0), (-1, 2), (1, 0, -1)])
def test_matching_costs_agree_with_a_sum_by_hand(rng, move):
    shape = (7, 8, 9)[: len(move)]
    moving, fixed = rng.random((2, 3, *shape), np.float32)
    (found,) = matching_costs(moving, fixed, np.array([move]), unlike=0.5)
    for pixel in np.array(list(np.ndindex(*np.subtract(shape, 4)))) + 2:
        ends = (pixel + move, pixel), (pixel, pixel - move)
        squares = np.array([np.square(moving[:, *a] - fixed[:, *b]).sum() for a, b in ends])
        assert found[*pixel] == pytest.approx(np.mean(squares / (squares + 0.5)), abs=1e-6)


def test_the_energy_of_moves_is_the_change_in_strain(rng):
    flat, shift = np.ones((16, 20)), rng.normal(size=(2, 4, 5)).astype(np.float32)
    points = ControlPoints(pair_of(flat, flat), shift / np.reshape(flat.shape, (2, 1, 1)), None)
    labels = rng.integers(9, size=(4, 5))

    def strain(field):
        along = field, field.swapaxes(1, 2)
        return sum(np.square(u[:, far:] - u[:, :-far]).sum() for u in along for far in (1, 2))

    change = strain(shift + np.moveaxis(points.moves[labels], -1, 0)) - strain(shift)
    assert points.network([points], 0.5).energy(labels) == pytest.approx(0.5 * change, rel=1e-4)


@pytest.mark.parametrize("engine", ["meanfield", "bp", "trws"])
@pytest.mark.parametrize(("shape", "spacing"), [((80, 96), None), ((20, 40, 40), (2, 1, 1))])
def test_a_smooth_warp_is_recovered(rng, engine, shape, spacing):
    moving, own = grains(rng, shape), pixel_places(shape)
    truth = own + 0.03 * np.sin(5 * np.roll(own, 1, axis=0))
    pair = pair_of(moving, 20 * sample(moving[None], truth)[0], spacing=spacing)
    (found,) = register_group([pair], None, 0.25, engine)
    assert error(found, truth) < (0.75 if engine == "trws" else 0.4) * error(own, truth)


def test_the_edges_hold_a_warp_together_in_noise(rng):
    moving, own = grains(rng, (80, 96)), pixel_places((80, 96))
    pair = pair_of(moving, sample(moving[None], own + 0.03)[0] + rng.normal(size=moving.shape))
    loose, stiff = (register_group([pair], None, s, "meanfield")[0] for s in (0, 0.25))
    assert error(stiff, own + 0.03) < 0.7 * error(loose, own + 0.03)


def test_an_image_stays_on_itself_under_a_mask(rng):
    image, own = grains(rng, (40, 48)), pixel_places((40, 48))
    pair = pair_of(image, image, mask=np.hypot(*own) < 0.4)
    assert error(register_group([pair], None, 0.25, "meanfield")[0], own) < 0.01


def test_lines_that_no_image_shows_and_that_do_not_overlap_meet_midway():
    flat, x = np.ones((40, 60)), np.indices((40, 60))[1]
    atlases = [(np.abs(x - middle) < 2).astype(int) for middle in (27, 33)]
    position = gs.potentials.Position().fit([flat, flat], atlases)
    found = position.term(gs.Grid(flat.shape), gs.Image(flat), 2).costs.argmin(axis=-1)
    np.testing.assert_array_equal(found, np.abs(x - 30) < 2)
