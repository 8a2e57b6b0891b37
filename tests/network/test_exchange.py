from itertools import product

import networkx as nx
import numpy as np
import pytest

import graphseg as gs
from graphseg.testing import brute_force, small_factor_graphs, small_networks

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
Network = gs.MarkovNetwork


@pytest.fixture(params=["pgmpy", "networkx", "uai"])
def round_trip(request, tmp_path):
    def through_a_file(network):
        gs.write_uai(network, tmp_path / "network.uai", overwrite=True)
        return gs.read_uai(tmp_path / "network.uai")

    return {
        "pgmpy": lambda network: Network.from_pgmpy(network.to_pgmpy()),
        "networkx": lambda network: Network.from_networkx(network.to_networkx()),
        "uai": through_a_file,
    }[request.param]


def pgmpy_model(*factors):
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteMarkovNetwork

    model = DiscreteMarkovNetwork()
    for variables, values, *states in factors:
        nx.add_path(model, variables)
        model.add_factors(DiscreteFactor(variables, np.shape(values), values, *states))
    return model


SKY, GRASS = ("sun", "cloud", "rain"), ("wet", "dry")


def weather():
    return pgmpy_model(
        (["sky", "grass"], [[0, 5], [1, 2], [9, 1]], {"sky": SKY, "grass": GRASS}),
        (["grass"], [3, 1], {"grass": GRASS[::-1]}),
        (["coin"], [1, 2]),
        (["coin"], [1, 2]),
    )


def test_energies_survive(round_trip, rng, request):
    networks = small_networks() | ({} if "networkx" in request.node.name else small_factor_graphs())
    for name, network in networks.items():
        if network.graph.n_nodes:
            back, shape = round_trip(network), network.graph.shape
            some = rng.integers(min(network.n_labels, back.n_labels), size=(5, *shape))
            for labels in (brute_force(network).labels, *some):
                energy = back.energy(network.graph.pack(labels))
                assert energy == pytest.approx(network.energy(labels), rel=1e-12, abs=1e-12), name


@pytest.mark.parametrize("scale", [1, 1000, 1e5, 1e12])
def test_the_offset_and_costs_of_any_size_survive(round_trip, scale, rng):
    network = Network(gs.Graph(3, [(1, 0), (0, 1)]), 2, offset=-7 * scale)
    network.add("nodes", gs.NodeTerm(scale * rng.normal(size=(3, 2))))
    network.add("edges", gs.EdgeTerm(scale * rng.normal(size=(2, 2, 2))))
    back = round_trip(network)
    for labels in product(range(2), repeat=3):
        assert back.energy(labels) == pytest.approx(network.energy(labels), rel=1e-12)


def test_pgmpy_sees_the_same_partition_function(rng):
    network = Network.from_arrays(rng.normal(size=(3, 2)), edges=[(0, 1), (0, 1)])
    network.offset = 3.0
    model = network.to_pgmpy()
    assert model.check_model()
    assert np.log(model.get_partition_function()) == pytest.approx(
        brute_force(network).log_partition
    )


def test_a_pgmpy_model_is_answered_by_its_names():
    result = gs.infer(weather(), "exact")
    assert result.named_labels == {"sky": "sun", "grass": "dry", "coin": 1}
    assert result.named_marginals["grass"] == pytest.approx({"wet": 10 / 34, "dry": 24 / 34})
    assert result.named_marginals["coin"] == pytest.approx({0: 0.2, 1: 0.8})
    given_wet = gs.infer(Network.from_pgmpy(weather()).condition({"grass": "wet"}), "exact")
    assert given_wet.named_marginals["sky"] == pytest.approx({"sun": 0, "cloud": 0.1, "rain": 0.9})


def test_names_and_their_order_survive():
    network = Network.from_pgmpy(weather())
    for back in (
        Network.from_pgmpy(network.to_pgmpy()),
        Network.from_networkx(network.to_networkx()),
    ):
        assert back.graph.names == ("sky", "grass", "coin")
        assert list(back.state_names) == [SKY, GRASS, (0, 1)]


def test_a_grid_is_named_by_its_coordinates():
    network = Network.from_arrays([[[0, 1], [9, 0]], [[0, 0], [0, 0]]], mask=[[0, 1], [0, 1]])
    assert list(network.to_networkx().edges) == [((0, 1), (1, 1))]
    assert list(network.to_pgmpy().edges) == [("x0_1", "x1_1")]
    assert gs.infer(network, "exact").named_labels == {(0, 1): 1, (1, 1): 1}


def test_an_edited_factor_is_read_as_edited():
    model = Network.from_arrays([[0, 1e12]]).to_pgmpy()
    model.factors[0].values[1] = 0.5
    assert Network.from_pgmpy(model).energy([1]) == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([(["a"], [1, -1])], r"\['a'\] has a negative"),
        ([(["a"], [1, np.nan])], "NaN"),
        ([(["a"], [1, 1]), (["a"], [1, 1, 1])], "'a' has the states"),
        ([(["a"], [1, 1], {"a": ["x", "y"]}), (["a"], [1, 1], {"a": ["x", "z"]})], "the states"),
        ([], "no variables"),
    ],
)
def test_bad_pgmpy_models(factors, message):
    with pytest.raises(gs.InputError, match=message):
        gs.infer(pgmpy_model(*factors))


def test_a_plain_graph_is_potts_with_its_weights():
    graph = nx.Graph([("a", "b", {"weight": 3}), ("b", "c", {})])
    graph.nodes["c"]["costs"] = [0, 0.5]
    assert Network.from_networkx(graph, n_labels=2).energy([1, 0, 1]) == 4.5
    with pytest.raises(gs.InputError, match="Node 'a' has no attribute 'costs'"):
        Network.from_networkx(graph)


def test_a_lopsided_table_needs_a_direction():
    edge = 1, 0, {"costs": [[0, 1], [2, 0]]}
    assert Network.from_networkx(nx.DiGraph([edge]), 2).energy([0, 1]) == 1
    with pytest.raises(gs.InputError, match="rows"):
        Network.from_networkx(nx.Graph([edge]), 2)


def lopsided():
    graph = nx.Graph()
    graph.add_nodes_from([1, 2], costs=[0, 0])
    graph.add_edge(1, 2, costs=[[0, 5], [1, 0]], rows=1)
    return graph


@pytest.mark.parametrize("names", [(0, 1), (2, 1), ("a", "b")])
def test_an_exported_graph_may_be_relabelled(names):
    exported = Network.from_networkx(lopsided()).to_networkx()
    renamed = nx.relabel_nodes(exported, dict(zip((1, 2), names, strict=True)))
    assert Network.from_networkx(renamed).energy([0, 1]) == 5


def test_rows_may_be_set_anew_on_an_exported_graph():
    exported = Network.from_networkx(lopsided()).to_networkx()
    exported.edges[1, 2]["rows"] = 2
    assert Network.from_networkx(exported).energy([0, 1]) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda graph: nx.relabel_nodes(graph, {1: "a"}), "relabelled"),
        (lambda graph: nx.DiGraph([(3, 2, graph.edges[1, 2])]), "relabelled"),
        (nx.Graph.to_directed, "twice"),
    ],
)
def test_a_graph_whose_energy_would_change_is_refused(change, cause):
    with pytest.raises(gs.InputError, match=cause):
        Network.from_networkx(change(lopsided()), 2)


def test_networkx_holds_no_larger_factors():
    with pytest.raises(gs.UnsupportedNetworkError, match="3 nodes"):
        small_factor_graphs()["parity, K=2"].to_networkx()


@pytest.mark.parametrize("form", ["bayesian", "markov", "factor graph", "named", "junction tree"])
def test_each_kind_of_pgmpy_model_has_the_same_distribution(form, sprinkler):
    from pgmpy.models import FactorGraph

    markov, bipartite = sprinkler.to_markov_model(), FactorGraph()
    bipartite.add_edges_from((v, factor) for factor in markov.factors for v in factor.variables)
    bipartite.add_factors(*markov.factors)
    forms = {"bayesian": sprinkler, "markov": markov, "factor graph": bipartite}
    forms["named"] = markov.to_factor_graph()
    network = Network.from_pgmpy(forms.get(form) or sprinkler.to_junction_tree())
    assert sorted(network.graph.names) == ["grass", "hose", "sky"]
    if form == "junction tree":  # pgmpy numbers the states of its cliques.
        network.state_names = [sprinkler.states[name] for name in network.graph.names]
    wet = gs.infer(network.condition({"grass": "wet"}), task="mar")
    assert np.exp(wet.log_partition) == pytest.approx(0.5 * 0.4 * 0.9 + 0.3 * 0.26 + 0.2 * 0.8)
    assert wet.named_marginals["sky"]["rain"] == pytest.approx(0.16 / 0.418)


def test_a_bayesian_network_that_is_no_distribution_is_refused(sprinkler):
    sprinkler.get_cpds("hose").values[0, 1] = 0.5
    with pytest.raises(gs.InputError, match=r"'hose' sum to 1\.3"):
        gs.infer(sprinkler)
    sprinkler.remove_edge("sky", "hose")
    with pytest.raises(gs.InputError, match="parents in the graph"):
        gs.infer(sprinkler)
    sprinkler.remove_cpds("hose")
    with pytest.raises(gs.InputError, match="'hose' has no CPD"):
        gs.infer(sprinkler)


def test_models_that_are_not_discrete_are_refused_by_name():
    from pgmpy.models import DynamicBayesianNetwork, LinearGaussianBayesianNetwork

    for kind in DynamicBayesianNetwork, LinearGaussianBayesianNetwork:
        with pytest.raises(gs.InputError, match=kind.__name__):
            gs.infer(kind())


@pytest.mark.parametrize(("line_end", "last"), [("\n", ""), (" \t\n", " "), ("\r\n", "\r\n")])
def test_bif_is_read_whatever_ends_its_lines(tmp_path, line_end, last):
    lines = ["network n {", "}", "variable a {", "type discrete [ 2 ] { no, yes };", "}"]
    lines += ["probability ( a ) {", "table 0.25, 0.75;", "}"]
    (tmp_path / "a.bif").write_bytes((line_end.join(lines) + last).encode())
    assert gs.read_bif(tmp_path / "a.bif").energy([0]) == pytest.approx(np.log(4))


def test_bif_is_read_with_its_names_or_refused_whole(sprinkler, tmp_path):
    from pgmpy.readwrite import BIFWriter

    text, path = str(BIFWriter(sprinkler)), tmp_path / "lawn.bif"
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    marginals = gs.infer(gs.read_bif(path), task="mar").named_marginals
    assert marginals["grass"]["wet"] == pytest.approx(0.418)
    for share in 0, 0.3, 0.6, 0.95:
        path.write_text(text[: int(share * len(text))])
        with pytest.raises(gs.InputError, match=r"lawn\.bif"):
            gs.read_bif(path)


def test_a_factor_that_is_only_a_node_of_a_factor_graph_is_not_dropped(sprinkler):
    graph = sprinkler.to_markov_model().to_factor_graph()
    graph.factors.pop()
    with pytest.raises(gs.InputError, match="add_factors"):
        gs.infer(graph)
