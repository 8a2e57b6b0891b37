"""Train one of the U-Nets that come with graphseg. It needs PyTorch, and is meant for a GPU.

    python -m training.make_weights nuclei2d --data FOLDER --seconds 380

FOLDER holds ``nuclei_pool_dsb2018`` (BBBC038, CC0) and ``nuclei3d_bbbc050/train`` (BBBC050,
CC BY 3.0). Nothing else is read, and the networks for cells see generated images only.
"""

import argparse
import itertools
import math
import multiprocessing
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from skimage.io import imread
from torch import nn
from torch.nn import functional

import graphseg as gs
from graphseg.core.parallel import limit_threads
from graphseg.methods.nuclei import affinities
from graphseg.methods.nuclei.affinities import LOG_SIZES, RADII, SUITED
from graphseg.methods.nuclei.convolution import LANES
from graphseg.methods.nuclei.unet import WEIGHTS
from training.generator import Real, Scene

# By the number of axes.
WIDTHS = {2: (16, 32, 48, 64), 3: (16, 32, 48)}
REAL_SHARE = {2: 0.55, 3: 0.3}

# By the device, and then the number of axes: the shape of a batch, and how many images are kept.
BATCHES = {
    "cuda": {2: (32, 128, 128), 3: (12, 32, 48, 48)},
    "cpu": {2: (8, 88, 88), 3: (4, 20, 32, 32)},
}
REPLAY = {"cuda": {2: 30_000, 3: 7_000}, "cpu": {2: 3_000, 3: 1_000}}

_reals: list[Real] = []


def read_reals(folder: Path, ndim: int) -> list[Real]:
    """Read the labelled images, with the background at 0 and a typical nucleus at 1."""
    part = "nuclei_pool_dsb2018" if ndim == 2 else "nuclei3d_bbbc050/train"
    reals = []
    for path in sorted((folder / part).glob("*_image.*")):
        pixels = imread(path)
        image = gs.Image(pixels, channel_axis=-1 if pixels.ndim > ndim else None)
        labels = np.int32(imread(path.with_name(path.name.replace("_image", "_labels"))))
        if not labels.any():
            continue
        signals = [image.values[..., 0]]
        if image.n_channels == 3:
            density = -np.log(image.values + 0.02)
            signals = [density[..., 0], density.mean(axis=-1), -image.values[..., 0]]
        levels = [(np.median(s[labels == 0]), np.median(s[labels > 0])) for s in signals]
        scaled = [
            (s - low) / (high - low) + 0.1 for s, (low, high) in zip(signals, levels, strict=True)
        ]
        rare = len(signals) > 1 or levels[0][1] < levels[0][0]
        reals += [Real(scaled, labels, affinities.typical_radii(labels))] * (3 if rare else 1)
    if not reals:
        raise SystemExit(f"There are no images in {folder / part}.")
    return reals


def example(name: str, shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Give the inputs, targets and weights of one image, channels last, and its log sizes.

    Some images are at a wrong scale or inverted. They teach only to notice that.
    """
    rng, ndim = np.random.default_rng(seed), len(RADII[name])
    log_size = rng.uniform(-1.2, 1.6) if rng.random() < 0.25 else rng.normal(0, 0.2)
    log_sizes = np.full(ndim, log_size)
    if ndim == 3:
        log_sizes[0] = np.clip(
            log_size + rng.normal(0, 0.7 if rng.random() < 0.25 else 0.2), -1.2, 1.6
        )
    scene = Scene(rng, shape, RADII[name] * np.exp(log_sizes))
    if name.startswith("cells"):
        signal, labels = scene.image_of_cells()
    else:
        real = _reals[rng.integers(len(_reals))] if scene.chance(REAL_SHARE[ndim]) else None
        signal, labels = scene.image_of_nuclei(real)
    if ndim == 3 and scene.chance(0.06):  # A thin stack, whose ends the working grid repeats.
        slices = np.arange(len(signal)).clip(6, 6 + int(scene.around(0.5, 9)))
        signal, labels = signal[slices], labels[slices]
    inverted = scene.chance(0.1)
    signal = np.float32(-signal if inverted else signal)
    # The range is a whole image's, and so seldom quite that of a part.
    low, spread = affinities.intensity_range(signal)
    low -= spread * scene.around(0.01, 1) * scene.chance(0.3)
    inputs = affinities.input_planes(signal, low, spread * math.exp(rng.normal(0.1, 0.5)))
    targets, weights = affinities.training_targets(labels)
    weights *= (not inverted) * np.clip(2 - np.abs(log_sizes).max() / 0.6, 0, 1)
    suited = (labels > 0) * (not inverted) * math.exp(-0.5 * (log_size / 0.45) ** 2)
    targets = np.concatenate([targets, suited[..., None]], axis=-1)
    sized = (labels > 0) * (not inverted)
    weights = np.concatenate([weights, sized[..., None]], axis=-1)
    return [
        np.float16(inputs),
        np.uint8(targets * 255 + 0.5),
        np.uint8(weights * 100 + 0.5),
        np.float32(log_sizes),
    ]


class Network(nn.Module):
    """The layers of `UNet`, with batch normalisation, which `arrays` folds into them."""

    def __init__(self, ndim: int) -> None:
        super().__init__()
        conv, norm = (nn.Conv2d, nn.BatchNorm2d) if ndim == 2 else (nn.Conv3d, nn.BatchNorm3d)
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
        self.layers = nn.ModuleList(
            nn.Sequential(
                conv(a, b, 3, padding=1, bias=False), norm(b, momentum=0.02), nn.ReLU(inplace=True)
            )
            if side == 3
            else nn.Sequential(conv(a, b, 1))
            for a, b, side in plan
        )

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
        for conv, *rest in self.layers:
            kernel, bias = conv.weight.movedim((0, 1), (-1, -2)), conv.bias
            if rest:
                gain = rest[0].weight / torch.sqrt(rest[0].running_var + rest[0].eps)
                kernel, bias = kernel * gain, rest[0].bias - gain * rest[0].running_mean
            arrays += [np.ascontiguousarray(a.cpu().numpy(), np.float16) for a in (kernel, bias)]
        return arrays


def loss(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, log_sizes: torch.Tensor
) -> torch.Tensor:
    """Give the weighted cross-entropy, and the error of the sizes inside the objects."""
    targets, weights, ndim = targets / 255, weights / 100, log_sizes.shape[1]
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
        self.kernels = [layer[0].weight for layer in network.layers if len(layer) > 1]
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


def train(options: argparse.Namespace, batches: Iterator[list[np.ndarray]]) -> None:
    name, device, ndim = options.name, options.device, len(RADII[options.name])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    network, size = Network(ndim), BATCHES[device][ndim][0]
    network.to(device, memory_format=torch.channels_last if ndim == 2 else torch.channels_last_3d)
    optimiser, replay = Optimiser(network), Replay(next(batches), REPLAY[device][ndim], device)
    replay.fill(itertools.islice(batches, 2))
    if options.workers:
        threading.Thread(target=replay.fill, args=(batches,), daemon=True).start()
    start, step, total = time.monotonic(), 0, 0.0
    while (done := (time.monotonic() - start) / options.seconds) < 1:
        if not options.workers and step * size > 2 * replay.count:
            replay.fill([next(batches)])
        # Batches are small and unlike, so training ends on the statistics that prediction uses.
        network.train(done < 0.85)
        inputs, *truth = replay.draw(size)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            logits = network(inputs.float().movedim(-1, 1))
        value = loss(logits.movedim(1, -1).float(), *truth)
        network.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        step, total = step + 1, total + value.detach()
        optimiser.step(min(step / 30, 1, 1.4 * (1 - done)) * (1 if network.training else 0.3))
        if step % 300 == 0:
            print(
                f"{name}: {done:.0%}, {step} steps, {replay.count} images, loss {total / 300:.4f}"
            )
            total = 0.0
    np.savez_compressed(options.output / f"{name}.npz", *network.arrays())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=RADII)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    parser.add_argument("--seconds", type=float, default=380)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--device", choices=BATCHES, default="cuda")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.name.startswith("nuclei"):
        _reals.extend(read_reals(options.data, len(RADII[options.name])))
    shape = BATCHES[options.device][len(RADII[options.name])][1:]
    make, seeds = partial(examples, options.name, shape), range(options.seed, options.seed + 30_000)
    with limit_threads(1):
        if not options.workers:
            return train(options, map(make, seeds))
        make(0)  # This compiles the kernels once, for all workers.
        with multiprocessing.get_context("fork").Pool(options.workers) as pool:
            return train(options, pool.imap_unordered(make, seeds))


if __name__ == "__main__":
    main()
