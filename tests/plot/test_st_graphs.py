import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

import graphseg as gs
from graphseg.plot.st_graphs import CUT_COLOR

ROW = gs.MarkovNetwork.from_arrays([[0, 5], [2, 1], [4, 0]], strength=2)


@pytest.mark.parametrize("labels", [[0, 1, 1], [1, 0, 1], [1, 1, 0]])
def test_the_red_arcs_add_up_to_the_energy(labels):
    ax = gs.plot.st_graph(ROW, labels, Figure().subplots())
    red = [float(text.get_text()) for text in ax.texts if text.get_color() == CUT_COLOR]
    assert sum(red) + gs.network.st_graph(ROW).graph["offset"] == ROW.energy(labels)


def test_a_maximum_flow_fills_the_minimum_cut():
    _, flow = nx.maximum_flow(gs.network.st_graph(ROW), "s", "t")
    ax = gs.plot.st_graph(ROW, gs.infer(ROW), Figure().subplots(), flow=flow)
    assert [text.get_text() for text in ax.texts if text.get_color() == CUT_COLOR] == ["2/2"]
    heights = {text.get_text(): text.get_position()[1] for text in ax.texts}
    assert heights["s"] > heights["0"] > heights["t"]


def test_a_grids_rows_run_from_left_to_right_and_from_the_top_down():
    net = gs.MarkovNetwork.from_arrays(np.zeros((2, 3, 2)), strength=0)
    ax = gs.plot.st_graph(net, ax=Figure().subplots())
    x, y = np.array([text.get_position() for text in ax.texts[1:-1]]).T.reshape(2, 2, 3)
    assert (np.diff(x) > 0).all() and not np.diff(y).any() and (y[0] > y[1]).all()


def test_a_large_network_and_a_flow_with_its_value_are_refused():
    with pytest.raises(gs.InputError, match="second result"):
        gs.plot.st_graph(ROW, flow=nx.maximum_flow(gs.network.st_graph(ROW), "s", "t"))
    with pytest.raises(gs.TooLargeError, match="Crop"):
        gs.plot.st_graph(gs.MarkovNetwork.from_arrays(np.zeros((7, 7, 2))))


def test_a_factor_graph_has_a_square_for_each_edge_and_each_node_with_costs():
    net = gs.MarkovNetwork.from_arrays([[0, 5], [1, 1], [4, 0]])
    links, squares, *_ = gs.plot.graph(net, ax=Figure().subplots(), factors=True).collections
    assert len(squares.get_paths()) == 2 + 2
    assert len(links.get_segments()) == 2 * 2 + 2
