"""Structured losses. An engine solves each network on the CPU, and its answer is the gradient."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..core.checks import check_choice
from ..core.errors import InputError
from ..core.parallel import each
from ..inference.base import Engine
from ..inference.dispatch import infer_with_hints
from ..learning.max_likelihood import marginals_of
from ..learning.tree_inference import forward_backward, viterbi
from ..network.grid import Grid
from .crf import CRF
from .field import Field, as_floats, at_nodes, node_costs


def negative_log_likelihood(
    logits: Tensor,
    labels: Tensor,
    crf: CRF | Tensor,
    image: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    strength: Any = None,
    engine: str | Engine | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Give ``−log P(labels) = E(labels) + ln Z``, the loss of a conditional random field.

    Parameters
    ----------
    logits : (B, K, *spatial) Tensor
        Minus the node costs.
    labels : (B, *spatial) Tensor of int
        Negative where unknown. Those nodes are summed over.
    crf : CRF, or (K, K) Tensor
        The edges: a layer, or just a table of costs, with an edge's first end along the rows.
    image, mask, strength : optional
        As for `CRF.forward`.
    engine : str or Engine, optional
        What gives the marginals: by default exact inference on chains, and else ``"bp"``. A sampler
        has no ``ln Z``, so minus the mean energy stands in: the gradient is still right.
    reduction : {"mean", "sum", "none"}
        The sum over the batch divided by its number of labelled nodes, that sum, or a loss for
        each example.

    Returns
    -------
    loss : Tensor
        On the device of the logits, in single precision or better. It has no second derivative.

    References
    ----------
    .. [1] J. Lafferty, A. McCallum and F. Pereira, "Conditional random fields", ICML 2001.

    Examples
    --------
    With no costs, each of the 2³ labellings is as likely as any other:

    >>> logits, labels = torch.zeros(1, 2, 3), torch.tensor([[0, 1, 1]])
    >>> negative_log_likelihood(logits, labels, torch.zeros(2, 2), reduction="sum").exp().round()
    tensor(8.)
    """
    field, labels = _checked(logits, labels, crf, image, mask, strength, reduction)
    free_energy = partial(_free_energy, engine=engine)
    return _reduced(_truth(field, labels, free_energy) - free_energy(field), labels, reduction)


def hinge_loss(
    logits: Tensor,
    labels: Tensor,
    crf: CRF | Tensor,
    image: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    strength: Any = None,
    engine: str | Engine | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Give the structured hinge ``max_y [Δ(labels, y) + E(labels) − E(y)]``, for Hamming's ``Δ``.

    Parameters
    ----------
    logits, crf, image, mask, strength, reduction
        As for `negative_log_likelihood`.
    labels : (B, *spatial) Tensor of int
        Negative where unknown. Those nodes take their best labels, and add nothing to ``Δ``.
    engine : str or Engine, optional
        The engine for loss-augmented inference: by default Viterbi on chains, and else ``"auto"``.

    Returns
    -------
    loss : Tensor

    References
    ----------
    .. [1] B. Taskar, C. Guestrin and D. Koller, "Max-margin Markov networks", NIPS 2003.

    Examples
    --------
    With no costs, the worst labelling has all three nodes wrong:

    >>> logits, labels = torch.zeros(1, 2, 3), torch.tensor([[0, 1, 1]])
    >>> hinge_loss(logits, labels, torch.zeros(2, 2), reduction="sum")
    tensor(3.)
    """
    field, labels = _checked(logits, labels, crf, image, mask, strength, reduction)
    least_energy = partial(_least_energy, engine=engine)
    augmented = replace(field, costs=field.costs - field.differing(labels).to(field.costs))
    # An inexact engine may find nothing as bad as the truth itself, whose hinge is 0.
    losses = (_truth(field, labels, least_energy) - least_energy(augmented)).relu()
    return _reduced(losses, labels, reduction)


def _checked(
    logits: Tensor, labels: Any, crf: Any, image: Any, mask: Any, strength: Any, reduction: str
) -> tuple[Field, Tensor]:
    """Give the field, and the labels with −1 outside its mask."""
    check_choice(reduction, "reduction", ("mean", "sum", "none"))
    if isinstance(logits, Tensor) and logits.is_floating_point():
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if isinstance(crf, CRF):
        field = crf.field(logits, image, mask, strength)
    elif not (isinstance(crf, Tensor) and crf.ndim == 2 and len(crf) == crf.shape[1]):
        raise InputError("The third argument must be a CRF, or a (K, K) tensor of costs.")
    elif image is not None or strength is not None:
        raise InputError("A bare table has no contrast or strengths. Pass a CRF in its place.")
    else:
        costs, mask = node_costs(logits, len(crf), mask)
        grid = Grid(costs.shape[2:])
        field = Field(grid, costs, crf.to(costs), [costs.new_ones(())] * grid.ndim, mask)
    labels = at_nodes(labels, logits, "The labels")
    if labels.is_floating_point():
        raise InputError("The labels must be integers. Convert them with labels.long().")
    labels = labels.long() if field.mask is None else labels.long().masked_fill(~field.mask, -1)
    if labels.max() >= len(field.table):
        raise InputError(
            f"Labels run from 0 to {len(field.table) - 1}, and are negative where unknown, but one "
            f"is {int(labels.max())}."
        )
    return field, labels


def _truth(field: Field, labels: Tensor, over_unknown: Callable[[Field], Tensor]) -> Tensor:
    """Give the energy of the true labels; if some are unknown, a summary over those."""
    unknown = labels < 0 if field.mask is None else (labels < 0) & field.mask
    return over_unknown(field.given(labels)) if unknown.any() else field.energy(labels.clamp(min=0))


def _reduced(losses: Tensor, labels: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() / (labels >= 0).sum().clamp(min=1) if reduction == "mean" else losses.sum()


class _Chains:
    """A batch of chains with one table for all edges, laid out for the passes over forests."""

    def __init__(self, field: Field) -> None:
        n_chains, _, length = field.costs.shape
        self.costs = as_floats(field.costs.transpose(1, 2))
        self.table = field.strengths[0] * field.table
        self.tables = as_floats(self.table.T).reshape(1, -1)
        if not (np.isfinite(self.costs.min(axis=-1)).all() and np.isfinite(self.tables).all()):
            raise InputError(
                "The logits or the table are NaN or infinite. Only a logit may be −inf, and not "
                "all of a node's. To forbid a transition, give it a large cost such as 1e4."
            )
        self.inside = (
            np.ones((n_chains, length), bool)
            if field.mask is None
            else field.mask.numpy(force=True)
        )
        self.parents = np.full((n_chains, length), -1)
        self.parents[:, 1:] = np.where(
            self.inside[:, 1:] & self.inside[:, :-1], np.arange(length - 1), -1
        )
        self.features = np.ones((length, 1))

    @staticmethod
    def fits(field: Field, engine: str | Engine | None) -> bool:
        return engine is None and field.grid.offsets == ((1,),) and not field.strengths[0].ndim

    def sum_product(self, index: int) -> tuple[float, NDArray[Any], NDArray[Any]]:
        """Give one chain's ``−ln Z``, and its gradients by the costs and by the table."""
        inside, n_labels = self.inside[index], self.costs.shape[-1]
        logs, nodes, pairs = forward_backward(
            self.parents[index], self.costs[index], self.features, self.tables
        )
        return -logs[inside].sum(), nodes.T * inside, pairs.reshape(n_labels, -1).T

    def best(self, index: int) -> NDArray[np.intp]:
        labels = np.empty(len(self.features), np.intp)
        viterbi(self.parents[index], self.costs[index], self.features, self.tables, 0, labels)
        return labels


def _least_energy(field: Field, engine: str | Engine | None) -> Tensor:
    def best(index: int) -> NDArray[Any]:
        return infer_with_hints(field.network(index), engine or "auto").labels.clip(0)

    solve = _Chains(field).best if _Chains.fits(field, engine) else best
    labels = np.stack(each(solve, range(len(field.costs))))
    return field.energy(torch.as_tensor(labels, dtype=torch.long, device=field.costs.device))


def _free_energy(field: Field, engine: str | Engine | None) -> Tensor:
    """Give each example's ``−ln Z``."""
    examples = range(len(field.costs))
    if _Chains.fits(field, engine):
        chains = _Chains(field)
        return _WithGradients.apply(each(chains.sum_product, examples), field.costs, chains.table)
    engine = engine or ("exact" if field.grid.offsets == ((1,),) else "bp")
    answers = each(partial(_solved, field, engine), examples)
    shapes = ((len(examples), *shape) for shape in field.grid.block_shapes)
    strengths = [s.expand(shape) for s, shape in zip(field.strengths, shapes, strict=True)]
    return _WithGradients.apply(answers, field.costs, field.table, *strengths)


def _solved(field: Field, engine: str | Engine, index: int) -> tuple[Any, ...]:
    """Give one example's ``−ln Z``, and its gradients by the costs, the table and the strengths."""
    network = field.network(index)
    graph = network.graph
    result = infer_with_hints(network, engine, task="mar", edge_marginals=True)
    nodes, pairs = marginals_of(network, result)
    strengths = graph.pack_edges([as_floats(s[index] if s.ndim else s) for s in field.strengths])
    by_edge, by_strength = np.tensordot(pairs, as_floats(field.table)), []
    for block, shape in enumerate(graph.block_shapes):
        mask = graph.edge_mask(block)
        exists = np.ones(shape, bool) if mask is None else mask
        by_strength.append(np.zeros(shape))
        by_strength[-1][exists], by_edge = np.split(by_edge, [np.count_nonzero(exists)])
    marginals = graph.unpack(nodes, 0)
    if result.log_partition is None:
        value = network.expected_features(marginals, pairs).sum()
    else:
        value = -result.log_partition
    return value, np.moveaxis(marginals, -1, 0), np.tensordot(strengths, pairs, 1), *by_strength


class _WithGradients(torch.autograd.Function):
    """A value for each example, whose gradient by each input is known already."""

    @staticmethod
    def forward(context: Any, answers: list[tuple[Any, ...]], *inputs: Tensor) -> Tensor:
        stacked = (
            torch.as_tensor(np.array(part)).to(inputs[0]) for part in zip(*answers, strict=True)
        )
        values, *gradients = stacked
        context.save_for_backward(*gradients)
        context.shapes = [tensor.shape for tensor in inputs]
        return values

    @staticmethod
    @once_differentiable
    def backward(context: Any, by_value: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(context.saved_tensors, context.shapes, strict=True)
        return None, *(
            (g * by_value.view(-1, *[1] * (g.ndim - 1))).sum_to_size(s) for g, s in pairs
        )
