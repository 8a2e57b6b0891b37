"""The PyTorch layer and its losses.

python -m benchmarks.layer accuracy   # a small CNN on handwritten words, with and without the layer
python -m benchmarks.layer speed      # the likelihood of chains, against pytorch-crf
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from graphseg.torch import CRF, hinge_loss, negative_log_likelihood

from .common import data_folder, mean_and_error, print_header, print_row, race
from .learning import read_words


def padded(words, letters):
    """Give ``(B, length, 128)`` pixels, and letters with −100 after the end of each word."""
    pixels = [torch.tensor(word[:, :128], dtype=torch.float32) for word in words]
    labels = [torch.tensor(word, dtype=torch.long) for word in letters]
    return pad_sequence(pixels, True), pad_sequence(labels, True, padding_value=-100)


class Reader(nn.Module):
    """A CNN that reads each letter, and perhaps a CRF over the word."""

    def __init__(self, with_layer):
        super().__init__()
        self.cnn = nn.Sequential(
            nn.Conv2d(1, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(256, 26),
        )
        self.crf = CRF(26, iterations=5 * with_layer)  # With no iterations it is a softmax.

    def forward(self, pixels, mask):
        logits = torch.zeros(*mask.shape, 26)
        logits[mask] = self.cnn(pixels[mask].view(-1, 1, 16, 8))
        return self.crf(logits.transpose(1, 2), mask=mask)


def trained_accuracy(training, tests, with_layer, seed, epochs=8):
    torch.manual_seed(seed)
    (pixels, labels), reader = training, Reader(with_layer)
    groups = [{"params": reader.cnn.parameters()}, {"params": reader.crf.parameters(), "lr": 0.03}]
    optimiser = torch.optim.Adam(groups, lr=0.01)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(32):
            optimiser.zero_grad()
            nn.functional.nll_loss(
                reader(pixels[batch], labels[batch] >= 0), labels[batch]
            ).backward()
            optimiser.step()
    pixels, labels = tests
    with torch.no_grad():
        right = reader(pixels, labels >= 0).argmax(dim=1) == labels
    return right[labels >= 0].double().mean().item()


def paired_accuracies(root, seeds):
    """Give the test accuracy for each seed, of the CNN alone and trained through the layer."""
    parts = [padded(*part) for part in read_words(root / "ocr_letters")]
    return np.array([[trained_accuracy(*parts, layer, seed) for seed in seeds] for layer in (0, 1)])


def accuracy():
    alone, through = paired_accuracies(data_folder("."), range(5))
    print_header("the CNN alone", "through the layer", "gain")
    print_row(*map(mean_and_error, (alone, through, through - alone)))


def speed():
    """Time the loss and its gradient for 64 chains of 100 nodes, with 26 labels."""
    import torchcrf

    torch.manual_seed(0)
    logits, labels = torch.randn(64, 26, 100, requires_grad=True), torch.randint(26, (64, 100))
    peer = torchcrf.CRF(26)
    with torch.no_grad():
        peer.start_transitions.zero_(), peer.end_transitions.zero_()
        table = (-peer.transitions.normal_()).requires_grad_()
    emissions, tags = logits.detach().permute(2, 0, 1).contiguous().requires_grad_(), labels.T

    def backward(loss):
        loss.backward()
        return loss.item()

    found = race(
        {
            "pytorch-crf": lambda: backward(-peer(emissions, tags)),
            "`negative_log_likelihood`": lambda: backward(
                negative_log_likelihood(logits, labels, table, reduction="sum")
            ),
            "`hinge_loss`": lambda: backward(hinge_loss(logits, labels, table, reduction="sum")),
        },
        repeats=15,
    )
    print_header("", "loss", "time", "against pytorch-crf")
    for name, (seconds, loss) in found.items():
        ratio = found["pytorch-crf"][0] / seconds
        print_row(name, f"{loss:,.1f}", f"{1000 * seconds:.1f} ms", f"{ratio:.1f}×")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed)}
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]]()
