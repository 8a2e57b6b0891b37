"""The first stage: train a U-Net with PyTorch, from scratch or from the shipped weights."""

import argparse
import itertools
import multiprocessing
import threading
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from graphseg.core.parallel import limit_threads
from graphseg.methods.nuclei.affinities import LOG_SIZES, RADII, SUITED
from graphseg.methods.nuclei.convolution import LANES
from graphseg.methods.nuclei.unet import UNet, shipped
from training.examples import example

# By the number of axes.
WIDTHS = {2: (16, 32, 48, 64), 3: (16, 32, 48)}

# By the device, and then the number of axes: the shape of a batch, and how many images are kept.
BATCHES = {
    "cuda": {2: (32, 128, 128), 3: (12, 32, 48, 48)},
    "cpu": {2: (12, 96, 96), 3: (4, 24, 36, 36)},
}
REPLAY = {"cuda": {2: 30_000, 3: 7_000}, "cpu": {2: 4_000, 3: 1_200}}
# Without workers, each image is used this often.
USES = 4
# The share of the learning rates that is safe once the normalisation is frozen.
FROZEN_RATE = 0.25
# About the length at which Muon's steps and the weight decay hold a filter.
FILTER_NORM = 3.0


class Layer(nn.Module):
    """A linear 1×1 convolution, or a 3×3 one with batch normalisation and a ReLU."""

    def __init__(self, ndim: int, inputs: int, outputs: int, side: int) -> None:
        super().__init__()
        conv, norm = (nn.Conv2d, nn.BatchNorm2d) if ndim == 2 else (nn.Conv3d, nn.BatchNorm3d)
        self.conv = conv(inputs, outputs, side, padding=side // 2, bias=side == 1)
        self.norm = norm(outputs, momentum=0.02) if side > 1 else None

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if self.norm is None:
            return self.conv(values)
        if self.training:
            return self.norm(self.conv(values)).relu_()
        folded = dict(zip(("weight", "bias"), self.folded(), strict=True))
        return torch.func.functional_call(self.conv, folded, values).relu_()

    def folded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Give the kernel and the bias, with the normalisation in them."""
        if self.norm is None:
            return self.conv.weight, self.conv.bias
        gain = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
        kernel = (self.conv.weight.movedim(0, -1) * gain).movedim(-1, 0)
        return kernel, self.norm.bias - gain * self.norm.running_mean

    @torch.no_grad()
    def unfold(self, kernel: torch.Tensor, bias: torch.Tensor) -> None:
        """Take a kernel as `UNet` holds it, and its bias."""
        if self.norm is not None:
            deviations = FILTER_NORM / kernel.flatten(0, -2).norm(dim=0).clip(1e-2)
            self.norm.running_var.copy_(deviations**2 - self.norm.eps)
            kernel = kernel * deviations
        self.conv.weight.copy_(kernel.movedim((-1, -2), (0, 1)))
        (self.norm or self.conv).bias.copy_(bias)


class Network(nn.Module):
    """The layers of `UNet`, with batch normalisation, which `arrays` folds into them."""

    def __init__(self, ndim: int) -> None:
        super().__init__()
        widths = WIDTHS[ndim]
        plan = [(3, widths[0], 3), (widths[0], widths[0], 3)]
        for fine, coarse in itertools.pairwise(widths):
            plan += [(fine, coarse, 3), (coarse, coarse, 3)]
        plan += [(widths[-1], widths[-1], 3)]
        for coarse, fine in itertools.pairwise(widths[::-1]):
            plan += [(coarse, fine, 1), (fine, fine, 3), (fine, fine, 3)]
        plan[-1] = (widths[0], LANES, 1)
        self.depth = len(widths) - 1
        self.pool = nn.AvgPool2d(2) if ndim == 2 else nn.AvgPool3d(2)
        self.layers = nn.ModuleList(Layer(ndim, *sizes) for sizes in plan)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        layers, skips = iter(self.layers), []
        for level in range(self.depth + 1):
            if level:
                skips.append(values)
                values = self.pool(values)
            for layer in itertools.islice(layers, 2 + (level == self.depth)):
                values = layer(values)
        while skips:
            values = skips.pop() + functional.interpolate(next(layers)(values), scale_factor=2.0)
            for layer in itertools.islice(layers, 2):
                values = layer(values)
        return values

    @torch.no_grad()
    def arrays(self) -> list[np.ndarray]:
        """Give each layer's kernel and bias, as `UNet` holds them."""
        arrays = []
        for kernel, bias in map(Layer.folded, self.layers):
            arrays += [kernel.movedim((0, 1), (-1, -2)), bias]
        return [np.ascontiguousarray(array.detach().cpu().numpy(), np.float16) for array in arrays]

    def start_from(self, other: UNet) -> None:
        for layer, *arrays in zip(self.layers, other.kernels, other.biases, strict=True):
            layer.unfold(*map(torch.from_numpy, arrays))


def loss(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, log_sizes: torch.Tensor
) -> torch.Tensor:
    """Give the weighted cross-entropy, and the error of the sizes inside the objects."""
    targets, weights, ndim = targets / 255, weights.float(), log_sizes.shape[1]
    entropy = functional.binary_cross_entropy_with_logits(
        logits[..., : SUITED + 1], targets, reduction="none"
    )
    sizes = logits[..., LOG_SIZES][..., :ndim] - log_sizes.view(-1, *[1] * ndim, ndim)
    errors = 0.5 * entropy[..., SUITED] + 0.4 * weights[..., SUITED] * sizes.abs().mean(dim=-1)
    return (errors + (weights * entropy)[..., :SUITED].sum(dim=-1)).mean()


class Replay:
    """The latest examples, on the device. Workers make them more slowly than training uses them."""

    def __init__(self, first: list[np.ndarray], capacity: int, device: str) -> None:
        tensors = map(torch.from_numpy, first)
        self.stores = [t.new_empty((capacity, *t.shape[1:]), device=device) for t in tensors]
        self.capacity, self.count = capacity, 0

    def fill(self, batches) -> None:
        for batch in batches:
            start = self.count % self.capacity
            for store, array in zip(self.stores, batch, strict=True):
                store[start : start + len(array)] = torch.from_numpy(array)
            self.count += len(batch[0])

    def draw(self, size: int) -> list[torch.Tensor]:
        rows = torch.randint(min(self.count, self.capacity), (size,), device=self.stores[0].device)
        return [store[rows] for store in self.stores]


def examples(name: str, shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    made = [example(name, shape, 20 * seed + i) for i in range(20)]
    return [np.stack(arrays) for arrays in zip(*made, strict=True)]


class Optimiser:
    """Orthogonalised momentum (Muon) for the normalised kernels, and Adam for all else."""

    def __init__(self, network: Network) -> None:
        self.kernels = [layer.conv.weight for layer in network.layers if layer.norm]
        self.momenta = [torch.zeros_like(kernel) for kernel in self.kernels]
        others = [p for p in network.parameters() if all(p is not k for k in self.kernels)]
        self.adam = torch.optim.Adam(others, betas=(0.9, 0.99))

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Take a step, at this share of the full learning rates."""
        self.adam.param_groups[0]["lr"] = 5e-3 * share
        self.adam.step()
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            momentum.lerp_(kernel.grad, 0.07)
            way = kernel.grad.lerp(momentum, 0.93).flatten(1)
            way = way / (way.norm() + 1e-12)
            for _ in range(5):  # Newton-Schulz steps bring all singular values near 1.
                gram = way @ way.T
                way = way.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), way, beta=3.4445)
            kernel.mul_(1 - 6e-4 * share).sub_(way.view(kernel.shape), alpha=0.02 * share)


def train(options: argparse.Namespace, batches: Iterator[list[np.ndarray]]) -> list[np.ndarray]:
    name, device, ndim = options.name, options.device, len(RADII[options.name])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    network, size = Network(ndim), BATCHES[device][ndim][0]
    if options.resume:
        network.start_from(shipped(name))
    network.to(device, memory_format=torch.channels_last if ndim == 2 else torch.channels_last_3d)
    optimiser, replay = Optimiser(network), Replay(next(batches), REPLAY[device][ndim], device)
    replay.fill(itertools.islice(batches, 2))
    if options.workers:
        threading.Thread(target=replay.fill, args=(batches,), daemon=True).start()
    start, step, total = time.monotonic(), 0, 0.0
    while (done := (time.monotonic() - start) / options.seconds) < 1:
        if not options.workers and step * size > USES * replay.count:
            replay.fill([next(batches)])
        # Batches are small and unlike, so training ends on the statistics that prediction uses.
        network.train(done < 0.85 and not options.resume)
        inputs, *truth = replay.draw(size)
        with torch.autocast(device, torch.bfloat16):
            logits = network(inputs.float().movedim(-1, 1))
        value = loss(logits.movedim(1, -1).float(), *truth)
        network.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        step, total = step + 1, total + value.detach()
        optimiser.step(
            min(step / 30, 1, 1.4 * (1 - done)) * (1 if network.training else FROZEN_RATE)
        )
        if step % 300 == 0:
            print(
                f"{name}: {done:.0%}, {step} steps, {replay.count} images, loss {total / 300:.4f}"
            )
            total = 0.0
    return network.arrays()


def optimise(options: argparse.Namespace) -> list[np.ndarray]:
    shape = BATCHES[options.device][len(RADII[options.name])][1:]
    make, seeds = (
        partial(examples, options.name, shape),
        range(options.seed, options.seed + 100_000),
    )
    with limit_threads(1):
        if not options.workers:
            return train(options, map(make, seeds))
        make(0)  # This compiles the kernels once, for all workers.
        with multiprocessing.get_context("fork").Pool(options.workers) as pool:
            return train(options, pool.imap_unordered(make, seeds))
