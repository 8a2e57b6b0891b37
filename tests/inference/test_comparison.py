import numpy as np
import pytest
from matplotlib.figure import Figure

import graphseg as gs
from graphseg.inference.comparison import compare
from graphseg.inference.mcmc.gibbs import Gibbs
from graphseg.testing import brute_force


@pytest.fixture
def network(rng):
    return gs.MarkovNetwork.from_arrays(rng.normal(size=(3, 3, 3)), strength=1.5)


def test_the_table_measures_gaps_from_the_best_bound(network):
    comparison = compare(network, ["icm", "graphcut", "exact"])
    table, optimum = comparison.table, brute_force(network).energy
    assert table.loc["icm", "gap"] == pytest.approx(gs.infer(network, "icm").energy - optimum)
    assert np.isnan(table.loc["icm", "bound"])
    assert table["status"].to_dict() == {
        "icm": "converged",
        "exact": "optimal",
        "graphcut": "unsupported",
    }
    assert comparison.best.energy == pytest.approx(optimum)
    assert str(comparison).split()[:4] == ["engine", "energy", "bound", "gap"]
    assert comparison.refusals["graphcut"] in str(comparison)


def test_options_go_to_the_engines_that_have_them(network):
    comparison = compare(network, ["icm", Gibbs(), Gibbs(temperature=2)], sweeps=7)
    assert comparison["gibbs"].details["sweeps"] == comparison["gibbs'"].details["sweeps"] == 7
    with pytest.raises(gs.InputError, match="Did you mean 'sweeps'"):
        compare(network, ["icm", Gibbs()], sweps=7)


def test_names_stay_text_in_the_plot_and_the_page(network):
    comparison = compare(network, {"<b>$^$": "icm", "_exact": "exact"})
    ax = comparison.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"<b>\$^\$", "_exact"]
    assert ax.lines[0].get_ydata()[-1] == comparison["<b>$^$"].energy
    assert "<b>" not in comparison._repr_html_()


@pytest.mark.parametrize("engines", ["icm", [], ["graphcut"]])
def test_nothing_to_run_is_an_error(engines, network):
    with pytest.raises(gs.InputError, match=r"(?i)engine"):
        compare(network, engines)
