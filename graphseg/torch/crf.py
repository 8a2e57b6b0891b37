"""The CRF layer: mean field and belief propagation, unrolled in tensor operations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core.checks import check_choice, check_count, check_number
from ..core.errors import InputError, UnsupportedNetworkError
from ..network.costs import has_infinity
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from .field import Field, node_costs


class CRF(nn.Module):
    """Turn a network's logits into the log-marginals of a pairwise random field on their grid.

    With ``d`` the difference of the image across an edge, and ``b`` the grid's boundary weight::

        E(y) = −Σ_i logits_i(y_i) + Σ_ij s_ij · compatibility[y_i, y_j]
        s_ij = b · (weight[0] + weight[1] · exp(−contrast · d² / 2 mean(d²)))

    Parameters
    ----------
    n_labels : int
        The number of labels, K.
    method : {"meanfield", "bp"}
        Mean field holds K numbers for each pixel. Belief propagation holds K² for each edge and
        iteration; it is exact on a chain once ``iterations`` reaches its length.
    iterations : int
        How many parallel updates are unrolled.
    damping : float, optional
        The share of the old messages that an update keeps: 0.5 for mean field, which would
        otherwise oscillate, and 0 for belief propagation.
    connectivity, spacing, offsets : optional
        As for `graphseg.Grid`.

    Attributes
    ----------
    compatibility : (K, K) Parameter
        The cost of each pair of labels, with an edge's first end along the rows. Potts at first.
    log_weight : (2,) Parameter
        The logarithm of ``weight``, which is 0.2 and 0.2 at first.
    log_contrast : Parameter
        The logarithm of ``contrast``.

    References
    ----------
    .. [1] S. Zheng et al., "Conditional random fields as recurrent neural networks", ICCV 2015.
    .. [2] J. Domke, "Learning graphical model parameters with approximate marginal inference",
           IEEE TPAMI 35(10), 2013.

    Examples
    --------
    >>> logits = torch.tensor([[[2.0, -0.3, 2.0], [0.0, 0.0, 0.0]]])
    >>> logits.argmax(dim=1).tolist(), CRF(2)(logits).argmax(dim=1).tolist()
    ([[0, 1, 0]], [[0, 0, 0]])
    """

    def __init__(
        self,
        n_labels: int,
        method: str = "meanfield",
        *,
        iterations: int = 10,
        damping: float | None = None,
        connectivity: int | None = None,
        spacing: Sequence[float] | None = None,
        offsets: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__()
        check_count(n_labels, "The number of labels")
        check_choice(method, "method", ("meanfield", "bp"))
        check_count(iterations, "iterations", least=0)
        self.n_labels, self.method, self.iterations = n_labels, method, iterations
        self.damping = 0.5 * (method == "meanfield") if damping is None else damping
        check_number(self.damping, "damping", 0, 0.99)
        self.connectivity, self.spacing, self.offsets = connectivity, spacing, offsets
        self.compatibility = nn.Parameter(1 - torch.eye(n_labels))
        # Stronger edges would flood an untrained network's weak logits with one label, and the
        # first steps of training would then switch them off.
        self.log_weight = nn.Parameter(torch.full((2,), 0.2).log())
        self.log_contrast = nn.Parameter(torch.zeros(()))

    def forward(
        self, logits: Tensor, image: Any = None, mask: Any = None, strength: Any = None
    ) -> Tensor:
        """Give the ``(B, K, *spatial)`` log-marginals, which are uniform outside the mask.

        Parameters
        ----------
        logits : (B, K, *spatial) Tensor
            Higher is likelier, and ``−inf`` forbids a label. They set the device and the dtype.
        image : (B, C, *spatial) Tensor, optional
            An image of any scale, or learned features. Without one, ``d`` is 0.
        mask : (B, *spatial) Tensor, optional
            The pixels that count. The others affect nothing, and may be NaN.
        strength : sequence of Tensor, optional
            In place of ``s``: for each offset, one number or ``(B, *block_shape)``.
        """
        update = _mean_field if self.method == "meanfield" else _belief_propagation
        field = self.field(logits, image, mask, strength)
        return torch.log_softmax(-update(field, self.iterations, self.damping), dim=1)

    def to_networks(
        self, logits: Tensor, image: Any = None, mask: Any = None, strength: Any = None
    ) -> list[MarkovNetwork]:
        """Give each example's `MarkovNetwork`, for any engine. The arguments are `forward`'s."""
        field = self.field(logits, image, mask, strength)
        return [field.network(index) for index in range(len(logits))]

    @classmethod
    def from_network(cls, network: MarkovNetwork, **options: Any) -> tuple["CRF", dict[str, Any]]:
        """Give a layer, and the inputs for which ``layer(**inputs)`` solves a network on a grid.

        The network's edges must share one finite table. The options are the constructor's.
        """
        flat, grid = network.flatten(), network.graph
        shared = flat.pairs.as_shared()
        is_grid = isinstance(grid, Grid) and grid.extra_edges is None and grid.ndim <= 3
        if (
            flat.others
            or not (is_grid and shared)
            or any(map(has_infinity, (shared.table, *shared.strength)))
        ):
            raise UnsupportedNetworkError(
                "A CRF layer holds a grid of 1 to 3 axes whose edges share one finite table. Solve "
                "this network with gs.infer."
            )
        assert isinstance(grid, Grid)
        layer = cls(flat.n_labels, spacing=grid.spacing, offsets=grid.offsets, **options).double()
        layer.compatibility.data = torch.tensor(shared.table)
        strength = [torch.tensor(block, dtype=torch.float64) for block in shared.strength]
        return layer, {
            "logits": -torch.tensor(flat.costs, dtype=torch.float64).movedim(-1, 0)[None],
            "mask": None if grid.mask is None else torch.tensor(grid.mask)[None],
            "strength": [block[None] if block.ndim else block for block in strength],
        }

    def field(self, logits: Tensor, image: Any, mask: Any, strength: Any) -> Field:
        """Give the batch's costs, table and strengths, with their gradients."""
        costs, mask = node_costs(logits, self.n_labels, mask)
        grid = Grid(costs.shape[2:], self.connectivity, self.spacing, offsets=self.offsets)
        if strength is None:
            constant, sensitive = self.log_weight.to(costs).exp()
            affinities = (
                [1.0] * len(grid.ends)
                if image is None
                else self._affinities(grid, costs, image, mask)
            )
            pairs = zip(grid.boundary_weights, affinities, strict=True)
            strength = [float(b) * (constant + sensitive * affinity) for b, affinity in pairs]
        strengths = [torch.as_tensor(s, dtype=costs.dtype, device=costs.device) for s in strength]
        shapes = [(len(costs), *shape) for shape in grid.block_shapes]
        if len(strengths) != len(shapes) or any(
            s.shape not in ((), shape) for s, shape in zip(strengths, shapes, strict=True)
        ):
            raise InputError(f"strength must be a list of tensors, with shapes {shapes}.")
        return Field(grid, costs, self.compatibility.to(costs), strengths, mask)

    def _affinities(
        self, grid: Grid, costs: Tensor, image: Any, mask: Tensor | None
    ) -> list[Tensor]:
        # In half precision, the squares of 16-bit values would overflow.
        precise = torch.promote_types(costs.dtype, torch.float32)
        image = torch.as_tensor(image).to(costs.device, precise)
        if image.shape[:1] + image.shape[2:] != costs.shape[:1] + costs.shape[2:]:
            raise InputError(
                f"The image must have shape (B, C, *spatial), as the logits {tuple(costs.shape)} "
                f"do, not {tuple(image.shape)}."
            )
        inside = torch.ones_like(costs[:, 0], dtype=torch.bool) if mask is None else mask
        image, squares, count = torch.where(inside[:, None], image, 0), [], 0
        for first, second in grid.ends:
            exists = inside[..., *first] & inside[..., *second]
            squares.append((image[..., *first] - image[..., *second]).square().sum(1) * exists)
            count = count + exists.flatten(1).sum(1)
        total = sum(square.flatten(1).sum(1) for square in squares)
        rate = self.log_contrast.to(image).exp() * count / torch.where(total > 0, 2 * total, 1)
        return [torch.exp(-rate.view(-1, *[1] * grid.ndim) * s).to(costs.dtype) for s in squares]

    def extra_repr(self) -> str:
        return f"{self.n_labels}, method={self.method!r}, iterations={self.iterations}"


def _mean_field(field: Field, iterations: int, damping: float) -> Tensor:
    """Give each node's costs plus those of its edges, expected under its neighbours' marginals."""
    beliefs, edges = field.costs, field.edges()
    for _ in range(iterations):
        marginals = torch.softmax(-beliefs, dim=1)
        at_first = torch.einsum("ab,nb...->na...", field.table, marginals)
        at_second = torch.einsum("ab,na...->nb...", field.table, marginals)
        updated = field.costs.clone()
        for first, second, strength in edges:
            strength = strength[:, None] if strength.ndim else strength
            updated[first] += strength * at_first[second]
            updated[second] += strength * at_second[first]
        beliefs = _damped(beliefs, updated, damping)
    return beliefs


def _belief_propagation(field: Field, iterations: int, damping: float) -> Tensor:
    """Give each node's costs plus its incoming sum-product messages, in the log domain."""
    table, arcs = field.table.view(*field.table.shape, *[1] * field.grid.ndim), []
    for first, second, strength in field.edges():
        # The receiver's labels are on axis 1, and the sender's on axis 2.
        tables = (strength[:, None, None] if strength.ndim else strength) * table[None]
        arcs += [(second, first, tables), (first, second, tables.transpose(1, 2))]
    beliefs, messages = field.costs, [0.0] * len(arcs)
    for _ in range(iterations):
        sent, updated = [], field.costs.clone()
        for arc, (sender, receiver, tables) in enumerate(arcs):
            cavity = beliefs[sender] - messages[arc ^ 1]  # Its partner runs the other way.
            message = -torch.logsumexp(-cavity[:, None] - tables, dim=2)
            sent.append(_damped(messages[arc], message - message.mean(1, keepdim=True), damping))
            updated[receiver] += sent[-1]
        beliefs, messages = updated, sent
    return beliefs


def _damped(old: Any, new: Tensor, damping: float) -> Tensor:
    return damping * old + (1 - damping) * new if damping else new
