import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphseg as gs
from graphseg.network import tally
from graphseg.network.edge_costs import EdgeTables, LabelRewards, SharedTable

from_arrays = gs.MarkovNetwork.from_arrays
LATTICES = [((4,), 2), ((3, 4), 4), ((3, 4), 8), ((2, 1, 3), 6), ((2, 3, 2), 18), ((2, 3, 2), 26)]


def energy_by_hand(costs, table, strengths, grid, labels):
    inside = np.ones(grid.shape, bool) if grid.mask is None else grid.mask
    total = 0.0
    for place in map(tuple, np.argwhere(inside)):
        total += costs[place][labels[place]]
        for offset, strength in zip(grid.offsets, strengths, strict=True):
            other = tuple(np.add(place, offset))
            if min(other) >= 0 and np.less(other, grid.shape).all() and inside[other]:
                total += (
                    strength[tuple(np.minimum(place, other))] * table[labels[place], labels[other]]
                )
    return total


@given(st.sampled_from(LATTICES), st.integers(1, 4), st.booleans(), st.integers(0, 999))
def test_energy_is_the_sum_over_nodes_and_edges(lattice, n_labels, masked, seed):
    rng, (shape, connectivity) = np.random.default_rng(seed), lattice
    grid = gs.Grid(shape, connectivity, mask=rng.random(shape) < 0.7 if masked else None)
    costs, table = rng.normal(size=(*shape, n_labels)), rng.normal(size=(n_labels, n_labels))
    strengths = [rng.normal(size=block) for block in grid.block_shapes]
    net = from_arrays(
        costs, table, strengths, connectivity, spacing=(1, 2, 3)[: len(shape)], mask=grid.mask
    )
    labels = rng.integers(n_labels, size=shape)
    assert net.energy(labels) == pytest.approx(
        energy_by_hand(costs, table, strengths, grid, labels)
    )


def term_of_kind(kind, grid, rng):
    def on_edges(*tail):
        return [rng.random((*block, *tail)) for block in grid.block_shapes]

    return {
        "nodes": lambda: gs.NodeTerm(rng.normal(size=(*grid.shape, 3))),
        "node features": lambda: gs.NodeFeatureTerm(rng.normal(size=(*grid.shape, 2))),
        "potts": lambda: gs.EdgeTerm(),
        "contrast": lambda: gs.EdgeTerm(2 - 2 * np.eye(3), on_edges()),
        "table": lambda: gs.EdgeTerm(rng.normal(size=(3, 3)), 0.5),
        "forbidding": lambda: gs.EdgeTerm([[0, np.inf, 1], [1, 0, 1], [2, 1, 0]]),
        "tied": lambda: gs.EdgeTerm(None, [np.where(s < 0.1, np.inf, s) for s in on_edges()]),
        "tables": lambda: gs.EdgeTerm(on_edges(3, 3), on_edges()),
        "rewards": lambda: gs.EdgeFeatureTerm(on_edges(2)),
    }[kind]()


KINDS = [
    "nodes",
    "node features",
    "potts",
    "contrast",
    "table",
    "forbidding",
    "tied",
    "tables",
    "rewards",
]


@given(
    st.lists(st.tuples(st.sampled_from(KINDS), st.sampled_from([1, 0, 2.5, -1])), max_size=4),
    st.booleans(),
    st.integers(0, 999),
)
def test_terms_flat_form_and_features_agree(recipe, masked, seed):
    rng = np.random.default_rng(seed)
    grid = gs.Grid((2, 3), mask=rng.random((2, 3)) < 0.8 if masked else None)
    net = gs.MarkovNetwork(grid, 3, offset=1.5)
    for number, (kind, weight) in enumerate(recipe):
        net.add(str(number), term_of_kind(kind, grid, rng), weight=weight)
    flat = net.flatten()
    for _ in range(8):
        packed = rng.integers(3, size=grid.n_nodes, dtype=np.int32)
        labels = grid.unpack(packed)
        energy = net.energy(labels)
        assert flat.energy(labels) == pytest.approx(energy)
        assert flat.packed().energy(packed) == pytest.approx(energy)
        if energy < np.inf:
            assert net.offset + net.weights @ net.features(labels) == pytest.approx(energy)


@pytest.mark.parametrize(
    ("kinds", "shape"),
    [
        (["potts", "contrast"], SharedTable),
        (["potts", "table"], SharedTable),
        (["contrast", "rewards"], LabelRewards),
        (["contrast", "table"], EdgeTables),
    ],
)
def test_edge_terms_sum_into_the_cheapest_shape(kinds, shape, rng):
    net = gs.MarkovNetwork(gs.Grid((2, 3)), 3)
    for kind in kinds:
        net.add(kind, term_of_kind(kind, net.graph, rng))
    assert type(net.flatten().pairs) is shape


def test_expected_features_under_a_certain_labelling_are_its_features(rng):
    grid = gs.Grid((3, 3), 8, mask=rng.random((3, 3)) < 0.8)
    net = gs.MarkovNetwork(grid, 3)
    for kind in KINDS:
        net.add(kind, term_of_kind(kind, grid, rng))
    packed = rng.integers(3, size=grid.n_nodes)
    first, second = np.eye(3)[packed[grid.edges.T]]
    expected = net.expected_features(
        grid.unpack(np.eye(3)[packed], 0), first[:, :, None] * second[:, None, :]
    )
    assert expected == pytest.approx(net.features(grid.unpack(packed)))


def test_weights_have_names_and_signs_and_copies_change_alone():
    net = gs.MarkovNetwork(gs.Grid(2), 2).add("x", gs.NodeFeatureTerm([[1], [2]]), weight=[3, 4])
    net.add("fixed", gs.Constraint([[1, 1], [1, 0]])).add("smooth", gs.EdgeTerm(), weight=5)
    assert net.weight_names == ["x[0]", "x[1]", "smooth"]
    assert net.nonnegative.tolist() == [False, False, True]
    assert net.with_weights({"smooth": 0}).energy([1, 0]) == -4 - 6
    assert net.with_weights([0, 0, 0]).energy([0, 1]) == np.inf
    assert net.weights.tolist() == [3, 4, 5]
    assert all(word in repr(net) for word in ("2 labels", "smooth", "weight 5", "2 weights"))


@pytest.mark.parametrize("evidence", [{(0, 1): 1}, {1: 1}, [[-1, 1, -1]]])
def test_evidence_holds_a_node_and_leaves_the_original(evidence):
    net = from_arrays([[[0, 3], [0, 3], [0, 0.5]]])
    result = gs.infer(net.condition(evidence))
    assert result.labels.tolist() == [[0, 1, 1]]
    assert result.energy == net.energy([[0, 1, 1]]) == 4.5
    assert gs.infer(net).energy == 0


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.broadcast_to(a, a.shape),
        *(lambda a, t=t: a.astype(t) for t in (">f8", ">i4", bool, "f2", "u1", "u8", "i4", "f4")),
    ],
)
def test_any_layout_and_dtype_gives_the_same_answer(convert, rng):
    costs = rng.integers(2, size=(6, 7, 2)).astype(float)
    strength = [rng.integers(2, size=shape).astype(float) for shape in ((5, 7), (6, 6))]
    expected = gs.infer(from_arrays(costs, strength=strength), "graphcut")
    net = from_arrays(convert(costs), convert(1 - np.eye(2)), list(map(convert, strength)))
    assert gs.infer(net, "graphcut").energy == net.energy(expected.labels) == expected.energy


def test_numpy_numbers_serve_as_options(rng):
    costs = rng.random((6, 7, 3))
    plain = gs.infer(from_arrays(costs, connectivity=8), "expansion", max_iterations=255)
    net = from_arrays(costs, connectivity=np.int64(8))
    options = {"max_iterations": np.uint8(255), "threads": np.int8(2), "seed": np.int8(1)}
    assert gs.infer(net, "expansion", **options).energy == plain.energy


@pytest.mark.parametrize("engine", ["graphcut", "expansion", "icm"])
def test_nan_written_into_a_shared_array_is_an_error_and_no_hang(engine, rng):
    costs = rng.random((4, 4, 2))
    net = from_arrays(costs, strength=0.3)
    costs[0, 0] = np.nan
    with pytest.raises(gs.InputError, match="changed after"):
        gs.infer(net, engine)


def test_values_outside_the_mask_affect_nothing(rng):
    costs, mask = rng.random((4, 4, 2)), np.arange(16).reshape(4, 4) % 4 != 1
    strength = [rng.random((3, 4)), rng.random((4, 3))]
    expected = gs.infer(from_arrays(costs, strength=strength, mask=mask))
    costs[:, 1], strength[0][:, 1], strength[1][:, :2] = np.nan, -np.inf, np.nan
    result = gs.infer(from_arrays(costs, strength=strength, mask=mask))
    assert result.energy == expected.energy
    assert np.array_equal(result.labels, np.where(mask, expected.labels, -1))


ZEROS = np.zeros((2, 3, 2))


def zeros_with(value, place=(1, 2, 0)):
    costs = ZEROS.copy()
    costs[place] = value
    return costs


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_arrays(zeros_with(np.nan)), r"NaN at node \(1, 2\), label 0"),
        (lambda: from_arrays(zeros_with(-np.inf)), r"-inf at node \(1, 2\)"),
        (lambda: from_arrays(zeros_with(np.inf, (1, 2))), r"every label at node \(1, 2\)"),
        (lambda: from_arrays(ZEROS, [[0, np.nan], [1, 0]]), r"NaN at labels \(0, 1\)"),
        (lambda: from_arrays(ZEROS, np.eye(3)), r"\(3, 3\).*\(2, 2\)"),
        (lambda: from_arrays(ZEROS, strength=np.nan), "NaN"),
        (lambda: from_arrays(ZEROS, strength=np.ones((2, 3))), "one for each of grid.offsets"),
        (lambda: from_arrays(ZEROS, strength=[np.ones((2, 2)), 1]), r"need \(1, 3\)"),
        (lambda: from_arrays(ZEROS, strength=[1, [[1, 1], [1, np.nan]]]), r"\(1, 1\) to \(1, 2\)"),
        (lambda: from_arrays(ZEROS, -np.eye(2), np.inf), "-inf"),
        (lambda: from_arrays(ZEROS, edges=[(0, 1)]), r"\(N, K\)"),
        (lambda: from_arrays(np.ma.masked_equal(zeros_with(1), 1)), "masked array"),
        (lambda: from_arrays(ZEROS.astype(complex)), "real numbers"),
        (lambda: from_arrays(np.broadcast_to(0.0, (10**6, 10**6, 2))), r"about [\d,.]+ GB"),
        (lambda: from_arrays(ZEROS).energy(np.full((2, 3), 2)), "from 0 to 1"),
        (lambda: from_arrays(ZEROS).energy(np.zeros((3, 2))), r"\(3, 2\).*\(2, 3\)"),
        (lambda: from_arrays(ZEROS).add("nodes", gs.EdgeTerm()), "already has"),
        (lambda: from_arrays(ZEROS).add("x", ZEROS), "gs.NodeTerm"),
        (lambda: from_arrays(ZEROS).with_weights([1, np.inf]), "finite"),
        (lambda: from_arrays(ZEROS).with_weights({"edge": 1}), "Did you mean 'edges'"),
        (lambda: from_arrays(ZEROS).condition({(5, 0): 1}), r"\(5, 0\)"),
        (lambda: gs.infer(from_arrays(zeros_with(np.inf)).condition({5: 0})), "every label"),
        (lambda: gs.infer(from_arrays(ZEROS), "graphcuts"), "Did you mean 'graphcut'"),
        (lambda: gs.infer(from_arrays(ZEROS), "icm", timelimit=1), "Did you mean 'time_limit'"),
    ],
)
def test_bad_input_is_refused_with_the_cause_and_the_place(make, message):
    with pytest.raises(gs.InputError, match=message):
        make()


def test_huge_potts_strengths_swallow_no_label_rewards(rng):
    grid = gs.Grid((5, 6))
    strength = [np.where(rng.random(shape) < 0.3, 1e12, 0.5) for shape in grid.block_shapes]
    features = [rng.random((*shape, 1)) for shape in grid.block_shapes]
    network = gs.MarkovNetwork.from_arrays(rng.random((5, 6, 3)), strength=strength)
    network.add("rewards", gs.EdgeFeatureTerm(features), weight=[0.3, 0.2, 0.1])
    labels = np.ones((5, 6), np.int32)
    assert network.flatten().energy(labels) == pytest.approx(network.energy(labels), abs=1e-9)


def test_edge_tables_changed_to_nan_are_noticed(rng):
    tables = rng.random((2, 3, 3))
    network = gs.MarkovNetwork.from_arrays(np.zeros((3, 3)), tables, edges=[(0, 1), (1, 2)])
    tables[:] = np.nan
    assert np.isnan(network.energy([0, 0, 0]))
    with pytest.raises(gs.InputError, match="changed after"):
        gs.infer(network, "icm")


@pytest.mark.parametrize("shape", [(700,), (30, 23), (9, 8, 7), (1, 30, 23), (3, 4, 5, 6)])
def test_an_energy_summed_in_parts_is_the_same(rng, monkeypatch, shape):
    grid = gs.Grid(shape, 3 ** len(shape) - 1)
    labels = rng.integers(0, 3, shape)
    network = gs.MarkovNetwork(grid, 3).add("nodes", gs.NodeTerm(rng.random((*shape, 3))))
    network.add("uniform", gs.EdgeTerm(rng.random((3, 3)), 2.0))
    network.add("potts", gs.EdgeTerm(None, [rng.random(block) for block in grid.block_shapes]))
    network.add("tables", gs.EdgeTerm([rng.random((*block, 3, 3)) for block in grid.block_shapes]))
    whole = network.energy_by_term(labels)
    monkeypatch.setattr(tally, "_PART", 50)
    assert network.energy_by_term(labels) == pytest.approx(whole, rel=1e-12)
