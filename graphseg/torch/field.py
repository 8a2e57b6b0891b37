"""A batch of pairwise networks on one grid, held in tensors."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..core.checks import from_tensors
from ..core.errors import InputError
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.terms import EdgeTerm, NodeTerm


@dataclass(frozen=True, eq=False)
class Field:
    """``E(y) = Σ_nodes costs[y] + Σ_edges strength · table[y_first, y_second]``, for each example.

    Attributes
    ----------
    grid : Grid
        Without a mask.
    costs : (B, K, *spatial) Tensor
        0 outside the mask.
    table : (K, K) Tensor
    strengths : list of Tensor
        For each offset, one number or ``(B, *block_shape)``. The mask is not applied to them.
    mask : (B, *spatial) Tensor of bool, or None
    """

    grid: Grid
    costs: Tensor
    table: Tensor
    strengths: list[Tensor]
    mask: Tensor | None

    def edges(self) -> list[tuple[Any, Any, Tensor]]:
        """For each offset: the indices of both ends, and the strength, 0 outside the mask."""
        blocks = []
        for (first, second), strength in zip(self.grid.ends, self.strengths, strict=True):
            first, second = (..., *first), (..., *second)
            if self.mask is not None:
                strength = torch.where(self.mask[first] & self.mask[second], strength, 0)
            blocks.append((first, second, strength))
        return blocks

    def energy(self, labels: Tensor) -> Tensor:
        """Give the ``(B,)`` energies of ``(B, *spatial)`` labels, which must all be in range."""
        total = self.costs.gather(1, labels[:, None]).flatten(1).sum(1)
        for first, second, strength in self.edges():
            total = total + (strength * self.table[labels[first], labels[second]]).flatten(1).sum(1)
        return total

    def given(self, labels: Tensor) -> Self:
        """Forbid all other labels wherever one is given; a negative label leaves its node free."""
        return replace(self, costs=self.costs.masked_fill(self.differing(labels), torch.inf))

    def differing(self, labels: Tensor) -> Tensor:
        """Mark, as ``(B, K, *spatial)``, the labels that contradict a given one."""
        each = torch.arange(len(self.table), device=labels.device)
        return (each.view(-1, *[1] * self.grid.ndim) != labels[:, None]) & (labels[:, None] >= 0)

    def network(self, index: int) -> MarkovNetwork:
        """Give one example as a network, with copies of the numbers."""
        mask = None if self.mask is None else self.mask[index]
        grid = Grid(self.grid.shape, None, self.grid.spacing, mask, offsets=self.grid.offsets)
        strengths = tuple(as_floats(s[index] if s.ndim else s) for s in self.strengths)
        network = MarkovNetwork(grid, len(self.table))
        network.add("nodes", NodeTerm(as_floats(self.costs[index].movedim(0, -1))))
        return network.add("edges", EdgeTerm(as_floats(self.table), strengths))


def as_floats(values: Tensor) -> Any:
    """Give a copy of a tensor as a C-ordered array of doubles."""
    return from_tensors(values).astype(float, order="C")


def node_costs(logits: Tensor, n_labels: int, mask: Any) -> tuple[Tensor, Tensor | None]:
    """Check logits and their mask. Give the costs, and the mask as booleans on their device."""
    if not (isinstance(logits, Tensor) and logits.is_floating_point()):
        raise InputError("The logits must be a tensor of floats. Convert them with torch.tensor.")
    if not 3 <= logits.ndim <= 5 or logits.shape[1] != n_labels or not logits.numel():
        raise InputError(
            f"The logits must have shape (B, {n_labels}, *spatial), with the labels second and 1 "
            f"to 3 spatial axes, not {tuple(logits.shape)}."
        )
    if mask is None:
        return -logits, None
    mask = at_nodes(mask, logits, "The mask") != 0
    return torch.where(mask[:, None], -logits, 0), mask


def at_nodes(values: Any, logits: Tensor, what: str) -> Tensor:
    """Give ``(B, *spatial)`` values on the device of the logits. A channel axis of 1 is dropped."""
    values = torch.as_tensor(values, device=logits.device)
    shape = (len(logits), *logits.shape[2:])
    if values.shape not in (shape, (shape[0], 1, *shape[1:])):
        raise InputError(f"{what} must have shape {shape}, not {tuple(values.shape)}.")
    return values.reshape(shape)
