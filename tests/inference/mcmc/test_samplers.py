import numpy as np
import pytest

import graphseg as gs
from graphseg import draw_samples
from graphseg.core.parallel import limit_threads
from graphseg.inference import Gibbs, Metropolis, SwendsenWang
from graphseg.inference.mcmc import checkerboard, single_site
from graphseg.testing import brute_force, small_networks

SAMPLERS = [Gibbs, Metropolis, SwendsenWang]
NETWORKS = small_networks()
from_arrays = gs.MarkovNetwork.from_arrays


def ising(side, beta):
    return from_arrays(np.zeros((side, side, 2)), strength=beta)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_marginals_match_enumeration(sampler):
    engine = sampler(sweeps=20_000, edge_marginals=True)
    fitting = {name: net for name, net in NETWORKS.items() if engine.supports(net)}
    assert len(fitting) > 35
    for name, network in fitting.items():
        result, truth = engine.run(network), brute_force(network)
        assert result.marginals == pytest.approx(truth.marginals, abs=0.03), name
        assert result.edge_marginals == pytest.approx(truth.edge_marginals, abs=0.03), name
        assert result.energy == pytest.approx(truth.energy, abs=1e-5), name


@pytest.mark.parametrize(
    ("shape", "connectivity"),
    [((4, 5), 4), ((5, 4), 8), ((3, 6), 8), ((2, 3, 3), 6), ((3, 2, 3), 18), ((3, 3, 2), 26)],
)
def test_no_neighbourhood_of_the_checkerboard_wraps_or_shares_a_colour(shape, connectivity, rng):
    strength = [rng.normal(0, 0.4, block) for block in gs.Grid(shape, connectivity).block_shapes]
    network = from_arrays(rng.normal(size=(*shape, 2)), None, strength, connectivity)
    sampled = Gibbs(sweeps=30_000, edge_marginals=True).run(network)
    exact = gs.infer(network, "exact", edge_marginals=True)
    assert sampled.edge_marginals == pytest.approx(exact.edge_marginals, abs=0.02)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_temperature_divides_the_energy(sampler, rng):
    network = from_arrays(rng.normal(size=(2, 3, 3)))
    result = sampler(sweeps=20_000, temperature=2.5).run(network)
    truth = brute_force(network.with_weights([0.4, 0.4]))
    assert result.marginals == pytest.approx(truth.marginals, abs=0.02)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_magnetisation_is_onsagers(sampler):
    beta = 1.0
    samples = draw_samples(ising(64, beta), 150, sampler(burn_in=200), thin=3)
    magnetisation = np.abs(2 * samples[:, 16:-16, 16:-16].mean(axis=(1, 2)) - 1).mean()
    assert magnetisation == pytest.approx((1 - np.sinh(beta) ** -4) ** 0.125, abs=0.015)


def test_random_numbers_are_independent_between_neighbours_and_sweeps():
    spins = 2 * draw_samples(ising(128, 0.0), 64, thin=1, burn_in=0) - 1
    lagged = [spins * np.roll(spins, lag, axis) for axis in range(3) for lag in (1, 2, 3, 4)]
    assert np.abs([spins.mean(), *map(np.mean, lagged)]).max() < 4 / np.sqrt(spins.size)


@pytest.mark.parametrize("chains", [1, 3])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_are_the_same_for_any_thread_count(sampler, chains, rng):
    network = from_arrays(rng.random((20, 20, 3)), strength=0.6)
    engine = sampler(burn_in=3, chains=chains)
    one, three = (draw_samples(network, 4, engine, thin=2, threads=n) for n in (1, 3))
    assert np.array_equal(one, three)
    assert not np.array_equal(one, draw_samples(network, 4, engine, thin=2, seed=1))


@pytest.mark.parametrize(
    ("shape", "connectivity"), [((400, 400), 4), ((500, 500), 8), ((150, 40, 40), 6)]
)
def test_threads_that_share_one_grid_draw_the_same(shape, connectivity, rng, monkeypatch):
    monkeypatch.setattr(checkerboard, "_WORTH_A_THREAD", 1)
    network = from_arrays(rng.random((*shape, 2)), strength=0.4, connectivity=connectivity)
    with limit_threads(3):
        _, slabs, seams = Gibbs().sweeper(network.flatten())._trapezoids(1)
    assert (len(slabs), len(seams)) == (3, 4)
    one, three = (Gibbs(sweeps=20, burn_in=0, threads=n).run(network) for n in (1, 3))
    assert np.array_equal(one.marginals, three.marginals)
    assert np.array_equal(one.details["energies"], three.details["energies"])


def test_a_sweep_cut_into_parts_is_the_same_sweep(monkeypatch):
    network = NETWORKS["any tables, K=3"]
    whole = draw_samples(network, 20)
    monkeypatch.setattr(single_site, "BATCH_WORK", 40)
    monkeypatch.setattr("graphseg.inference.mcmc.chain.BATCH_WORK", 40)
    assert np.array_equal(draw_samples(network, 20), whole)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_energies_and_marginals_are_those_of_the_samples(sampler, rng):
    network = from_arrays(rng.random((30, 40, 3)), strength=0.8, mask=rng.random((30, 40)) < 0.9)
    result = sampler(sweeps=50, burn_in=7).run(network)
    samples = draw_samples(network, 50, sampler(burn_in=7), thin=1)
    assert result.details["energies"][0, 7:] == pytest.approx(list(map(network.energy, samples)))
    assert result.marginals == pytest.approx((samples[..., None] == np.arange(3)).mean(axis=0))


def test_annealing_comes_close_to_the_cut(rng):
    network = from_arrays(rng.normal(size=(30, 30, 2)))
    annealed = Gibbs(temperature=(2, 0.05), sweeps=3000).run(network)
    best = gs.infer(network, "graphcut").energy
    assert annealed.energy - best < 0.1 * (Gibbs().run(network).energy - best)


def test_chains_in_different_modes_are_reported():
    stuck = Gibbs(chains=8, sweeps=200).run(ising(4, 6.0))
    mixed = SwendsenWang(chains=8, sweeps=200).run(ising(4, 6.0))
    assert (stuck.status, mixed.status) == ("not_converged", "finished")
    assert mixed.details["r_hat"] < 1.05 < 2 < stuck.details["r_hat"]


@pytest.mark.parametrize("sampler", [Gibbs, Metropolis])
def test_one_chain_that_is_stuck_in_a_mode_is_reported(sampler, rng):
    costs = 0.1 * rng.random((6, 6, 2))
    stuck = sampler(task="mar", init=np.zeros((6, 6), int)).run(from_arrays(costs, strength=3.0))
    assert stuck.marginals[..., 0].min() > 0.9 and stuck.status == "not_converged"
    for network in from_arrays(costs, strength=0.4), from_arrays(400 * costs):
        assert sampler(task="mar").run(network).status == "finished"


@pytest.mark.parametrize("strength", [4.0, 6.0, 7.0])
@pytest.mark.parametrize(("sampler", "chains"), [(Gibbs, 1), (Gibbs, 2), (Metropolis, 1)])
def test_finished_marginals_are_near_the_truth_however_slow_the_chain(sampler, chains, strength):
    network = from_arrays(np.zeros((4, 2)), strength=strength)
    results = [sampler(task="mar", chains=chains, seed=seed).run(network) for seed in range(30)]
    assert all(r.status != "finished" or abs(r.marginals - 0.5).max() < 0.25 for r in results)


@pytest.mark.parametrize("table", [20 - 20 * np.eye(2), np.where(np.eye(2), np.inf, 0)])
def test_two_stuck_nodes_do_not_hide_among_many_that_mix(table):
    free, stuck = (from_arrays(np.zeros((500, 2)), t, edges=[(0, 1)]) for t in (None, table))
    assert Gibbs(task="mar").run(free).status == "finished"
    assert Gibbs(task="mar").run(stuck).status == "not_converged"


@pytest.mark.parametrize("options", [{"sweeps": 3}, {"sweeps": 30}, {"temperature": (1.1, 1)}])
def test_a_short_or_annealed_run_does_not_vouch_for_its_marginals(options):
    assert Gibbs(task="mar", **options).run(ising(4, 0.1)).status == "not_converged"


def test_the_standard_error_of_independent_draws_is_binomial():
    result = Gibbs(task="mar", sweeps=2500).run(from_arrays(np.zeros((1, 2))))
    assert result.details["standard_error"] == pytest.approx(0.5 / 50, rel=0.4)


@pytest.mark.parametrize("n_labels", [3, 4, 5, 8])
@pytest.mark.parametrize("scale", [1, 200])
def test_the_checkerboard_draws_any_number_of_labels_beside_huge_costs(n_labels, scale, rng):
    costs = rng.normal(size=(1, 3, n_labels))
    # The ends are held at label 0 or 1, and their pull cancels the middle's dislike of those.
    costs[0, 0, 1:] = costs[0, 2, 0] = costs[0, 2, 2:] = 1e6
    costs[0, 1, :2] += scale
    network = from_arrays(costs, strength=scale)
    result, truth = Gibbs(sweeps=20_000).run(network), brute_force(network)
    assert result.marginals == pytest.approx(truth.marginals, abs=0.015)


@pytest.mark.parametrize("sampler", [Gibbs, Metropolis])
def test_a_forbidden_start_is_left(sampler):
    colouring = from_arrays(np.zeros((8, 8, 4)), np.where(np.eye(4), np.inf, 0))
    assert sampler(sweeps=20).run(colouring).details["energies"][0, -20:].max() == 0


@pytest.mark.parametrize("sampler", [Gibbs, Metropolis])
def test_a_start_that_factors_forbid_is_left(sampler):
    a, b, c = np.indices((4, 4, 4))
    all_differ = np.where((a != b) & (b != c) & (a != c), 0, np.inf)
    scopes = np.arange(58)[:, None] + np.arange(3)
    network = gs.MarkovNetwork(gs.Graph(60), 4).add("differ", gs.FactorTerm(scopes, all_differ))
    assert sampler(sweeps=50, init=np.zeros(60, int)).run(network).energy == 0


def test_a_network_with_no_allowed_labelling_gives_no_samples():
    never_equal = np.where(np.eye(2), np.inf, 0)
    triangle = from_arrays(np.zeros((3, 2)), never_equal, edges=[(0, 1), (1, 2), (2, 0)])
    assert Gibbs(sweeps=10).run(triangle).status == "not_converged"
    with pytest.raises(gs.InputError, match="no labelling that avoids"):
        draw_samples(triangle, engine="gibbs")
    with pytest.raises(gs.InputError, match="Every labelling"):
        draw_samples(triangle)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_huge_costs_and_a_start_among_them(sampler, rng):
    costs = rng.random((3, 3, 2))
    costs[0, 0], costs[1, 1], costs[2, 2] = (1e300, 0), (np.inf, 5), (1000, 2000)
    network = from_arrays(costs)
    result = sampler(sweeps=20_000, init=np.zeros((3, 3), int)).run(network)
    assert result.marginals == pytest.approx(brute_force(network).marginals, abs=0.03)
    assert result.energy == pytest.approx(brute_force(network).energy)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_callback_sees_each_sweep_and_the_clock_ends_a_run(sampler):
    network, seen = NETWORKS["chain, K=3"], []

    def watch(step, labels):
        seen.append(step.energy - network.energy(labels))
        return len(seen) == 5

    assert sampler(callback=watch).run(network).status == "stopped"
    assert seen == pytest.approx([0] * 5, abs=1e-12)
    for limit in (0, 0.02):
        result = sampler(sweeps=10**9, burn_in=10**9, time_limit=limit).run(network)
        assert result.status == "time_limit"
        assert result.marginals.sum(axis=-1) == pytest.approx(1)


def test_the_prior_ignores_node_costs_but_not_evidence():
    network = from_arrays(np.tile([0, 50], (3, 1))).condition({0: 1})
    agree = 1 / (1 + np.exp(-1))
    shares = draw_samples(network, 5000, prior=True, thin=2).mean(axis=0)
    assert shares == pytest.approx([1, agree, agree**2 + (1 - agree) ** 2], abs=0.025)


def test_swendsen_wang_takes_associative_tables_however_they_are_written(rng):
    rewards = rng.random((4, 3))[..., None] * np.eye(3)
    tables = rng.normal(size=(4, 3, 1)) + rng.normal(size=(4, 1, 3)) - rewards
    network = from_arrays(rng.normal(size=(4, 3)), tables, edges=[(0, 1), (2, 1), (2, 3), (0, 3)])
    result = SwendsenWang(sweeps=20_000).run(network)
    assert result.marginals == pytest.approx(brute_force(network).marginals, abs=0.02)
    for name in ("repulsive, K=2", "squared, K=3", "forbidden pairs, K=2"):
        with pytest.raises(gs.UnsupportedNetworkError, match="associative"):
            SwendsenWang().run(NETWORKS[name])


@pytest.mark.parametrize(
    "options",
    [{"sweeps": 0}, {"burn_in": -1}, {"chains": 0}]
    + [{"temperature": bad} for bad in (0, -1, np.nan, [], [1, 0], "hot")],
)
def test_bad_options_are_named(options):
    with pytest.raises(gs.InputError, match=next(iter(options))):
        Gibbs(**options)


@pytest.mark.parametrize("strength", [10, 30, 60])
def test_the_checkerboard_weighs_a_strong_pull_against_a_high_cost(strength):
    costs = np.tile([1e6, 0, 1e6], (3, 3, 1))
    costs[1, 1] = 0, 0.5, 0
    assert Gibbs(sweeps=50).run(from_arrays(costs, strength=strength)).marginals[1, 1, 1] == 1
    costs[1, 1, 1] = 4 * strength
    even = Gibbs(sweeps=20_000).run(from_arrays(costs, strength=strength)).marginals[1, 1]
    assert even == pytest.approx(1 / 3, abs=0.015)


def test_one_chain_under_map_says_finished_only_of_marginals_that_were_checked():
    cold, free = (gs.MarkovNetwork.from_arrays(np.zeros((8, 8, 2)), strength=s) for s in (3, 0))
    assert [Gibbs().run(net).status for net in (cold, free)] == ["not_converged", "finished"]
    large = gs.MarkovNetwork.from_arrays(np.zeros((80, 80, 2)))
    assert Gibbs(sweeps=30).run(large).status == "not_converged"
    assert Gibbs(sweeps=30, temperature=(2, 0.1)).run(large).status == "finished"
