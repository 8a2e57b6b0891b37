"""Samplers that change one node at a time."""

from dataclasses import dataclass

from ...network.flat import FlatNetwork
from .grid_sweeper import GridSweeper, grid_rewards
from .sampler import Sampler
from .single_site import gibbs_sweeps, metropolis_sweeps
from .sweeper import SingleSiteSweeper, Sweeper


@dataclass(frozen=True, kw_only=True, eq=False)
class Gibbs(Sampler):
    """Draw each node's label given its neighbours' (Geman and Geman 1984). See `Sampler`."""

    name = "gibbs"

    def sweeper(self, flat: FlatNetwork) -> Sweeper:
        rewards = grid_rewards(flat)
        return (
            SingleSiteSweeper(flat, gibbs_sweeps) if rewards is None else GridSweeper(flat, rewards)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Metropolis(Sampler):
    """Offer each node a random label, taken with probability ``exp(−ΔE / T)``. See `Sampler`."""

    name = "metropolis"

    def sweeper(self, flat: FlatNetwork) -> Sweeper:
        return SingleSiteSweeper(flat, metropolis_sweeps)
