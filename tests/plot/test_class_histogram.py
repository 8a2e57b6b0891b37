import numpy as np
import pytest
from matplotlib.figure import Figure

import graphseg as gs
from benchmarks.phantoms import two_discs
from graphseg.plot.histograms import histogram


def test_each_curve_peaks_at_its_class_and_holds_its_pixels():
    found = gs.load_model("robust").run(two_discs(0).image)
    ax = histogram(found, Figure().subplots())
    width = np.diff(ax.patches[0].get_data().edges)[0]
    for line, mean, pixels in zip(ax.lines, (70, 110, 160), found.counts.values(), strict=True):
        values, heights = line.get_data()
        assert values[heights.argmax()] == pytest.approx(mean, abs=2)
        assert np.trapezoid(heights, values) / width == pytest.approx(pixels, rel=0.03)


@pytest.mark.parametrize(("model", "curves"), [("robust", 1), ("mixture", 0)])
def test_a_constant_image_is_one_bar(model, curves):
    ax = histogram(gs.load_model(model).run(np.full((8, 8), 0.5)), Figure().subplots())
    assert ax.patches[0].get_data().values.max() == 64
    assert len(ax.lines) == curves
