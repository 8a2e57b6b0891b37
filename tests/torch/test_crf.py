import numpy as np
import pytest

import graphseg as gs

torch = pytest.importorskip("torch")

from graphseg.torch import CRF, hinge_loss, negative_log_likelihood  # noqa: E402

# The tensors are tiny, and spinning threads would fight those of the other test workers.
torch.set_num_threads(1)

METHODS = ["meanfield", "bp"]
LOSSES = [negative_log_likelihood, hinge_loss]


def problem(shape, masked=True, n_labels=3, **options):
    """A layer with uneven parameters, and a batch of two with NaN outside the mask."""
    torch.manual_seed(0)
    layer = CRF(n_labels, **options).double()
    layer.compatibility.data = 0.8 * torch.randn(n_labels, n_labels, dtype=torch.float64)
    logits, image = (torch.randn(2, c, *shape, dtype=torch.float64) for c in (n_labels, 2))
    if not masked:
        return layer, logits, image, None
    mask = torch.ones(2, *shape, dtype=torch.bool)
    mask.view(2, -1)[1, 1] = False
    return layer, *(t.masked_fill(~mask[:, None], torch.nan) for t in (logits, image)), mask


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((6,), {}),
        ((4, 5), {"connectivity": 8}),
        ((1, 4), {}),
        ((3, 6), {"offsets": [(1, -1), (0, 4)]}),
        ((2, 3, 3), {"spacing": (2, 1, 1)}),
    ],
)
def test_the_marginals_are_those_of_the_engines(method, shape, grid):
    layer, logits, image, mask = problem(shape, method=method, iterations=50, **grid)
    logits[0, 0].view(-1)[0] = -torch.inf
    found = layer(logits, image, mask).exp().movedim(1, -1).detach().numpy()
    for own, inside, net in zip(
        found, mask.numpy(), layer.to_networks(logits, image, mask), strict=True
    ):
        expected = gs.infer(net, method, task="mar", tolerance=1e-9).marginals
        np.testing.assert_allclose(own[inside], expected[inside], atol=1e-5)
        twin, inputs = CRF.from_network(net, method=method, iterations=50)
        np.testing.assert_allclose(twin(**inputs).exp()[0].movedim(0, -1).detach(), own, atol=1e-9)


def test_the_strengths_follow_the_formula_at_any_scale():
    image = np.array([0.0, 0, 3, 3])
    for scale in 1, 1e4:
        (net,) = CRF(2).to_networks(torch.zeros(1, 2, 4), scale * image[None, None])
        assert net.energy([0, 1, 1, 1]) == pytest.approx(0.4)
        assert net.energy([0, 0, 1, 1]) == pytest.approx(0.2 + 0.2 * np.exp(-9 / 6))


@pytest.mark.parametrize("method", METHODS)
def test_the_layer_passes_gradcheck(method):
    layer, logits, image, mask = problem((2, 3), method=method, iterations=3)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def run(logits, image, *values):
        state = dict(zip(names, values, strict=True))
        return torch.func.functional_call(layer, state, (logits, image, mask))

    inputs = logits.requires_grad_(), image.requires_grad_(), *parameters
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("shape", "contrast", "engine"),
    [((5,), False, None), ((5,), True, None), ((2, 3), True, "exact")],
)
def test_the_losses_match_brute_force_and_pass_gradcheck(loss, partial, shape, contrast, engine):
    layer, logits, image, mask = problem(shape, n_labels=2)
    image, labels = image if contrast else None, torch.randint(2, mask.shape)
    labels[..., -1] = -100 if partial else 1

    def run(logits, *parameters):  # gradcheck changes the layer's parameters in place.
        return loss(logits, labels, layer, image, mask=mask, engine=engine, reduction="none")

    networks = layer.to_networks(logits, image, mask)
    for found, net, truth in zip(run(logits).tolist(), networks, labels.numpy(), strict=True):
        states = np.array(list(np.ndindex((2,) * net.graph.n_nodes)))
        energies = np.array([net.energy(net.graph.unpack(state)) for state in states])
        wrong = (states == 1 - net.graph.pack(truth)).sum(axis=1)
        if loss is hinge_loss:
            assert found == pytest.approx(energies[wrong == 0].min() - (energies - wrong).min())
        else:
            assert np.exp(-found) == pytest.approx(
                np.exp(-energies) @ (wrong == 0) / np.exp(-energies).sum()
            )
    assert torch.autograd.gradcheck(
        run, (logits.requires_grad_(), *layer.parameters()), fast_mode=True
    )


@pytest.mark.parametrize(("engine", "atol"), [(None, 0.01), ("meanfield", 0.1), ("gibbs", 0.1)])
def test_any_engine_gives_about_the_exact_gradient(engine, atol):
    layer, logits, *_ = problem((3, 3), masked=False)
    labels, table = torch.randint(3, (2, 3, 3)), layer.compatibility / 4

    def gradient(engine):
        loss = negative_log_likelihood(
            logits.requires_grad_(), labels, table, engine=engine, reduction="sum"
        )
        assert loss.isfinite()
        return torch.autograd.grad(loss, logits)[0]

    np.testing.assert_allclose(gradient(engine), gradient("exact"), atol=atol)


def test_a_transition_that_is_all_but_forbidden_does_not_underflow():
    logits = torch.tensor([[[2000.0, 0], [0, 2000]]], requires_grad=True)
    table = torch.tensor([[0, 1e4], [1e4, 0]])
    loss = negative_log_likelihood(logits, torch.tensor([[0, 0]]), table, reduction="sum")
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2), abs=1e-3)
    np.testing.assert_allclose(logits.grad[0], [[-0.5, -0.5], [0.5, 0.5]], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_it_keeps_the_dtype_and_works_under_autocast(method, dtype):
    layer, logits, image, mask = problem((4, 5), method=method)
    image, expected = 3e4 * image, layer(logits, image, mask).exp().detach()
    own = logits.to(dtype).requires_grad_()
    assert layer.float()(own, image, mask).dtype == dtype
    with torch.autocast("cpu", torch.bfloat16):
        found = layer(own, image, mask)
        loss = hinge_loss(own, torch.zeros_like(mask), layer, image, mask=mask)
    (loss + found[:, 0].sum()).backward()
    np.testing.assert_allclose(found.exp().detach().double(), expected, atol=0.03)
    assert all(t.grad.isfinite().all() for t in (own, *layer.parameters()))


@pytest.mark.parametrize("method", METHODS)
def test_it_runs_on_the_device_of_its_logits(method):
    device = "cuda" if torch.cuda.is_available() else "meta"
    logits = torch.zeros(2, 3, 4, 5, device=device)
    assert CRF(3, method)(logits, np.ones((2, 1, 4, 5)), np.ones((2, 4, 5))).device.type == device


def test_misuse_is_explained():
    logits, labels, layer = torch.zeros(1, 3, 4), torch.zeros(1, 4, dtype=torch.long), CRF(3)
    for call, message in [
        (lambda: CRF(3, "trws"), "meanfield"),
        (lambda: layer(logits.transpose(1, 2)), "labels second"),
        (lambda: layer(logits.numpy()), "tensor of floats"),
        (lambda: layer(logits, torch.zeros(1, 4)), "The image must"),
        (lambda: layer(logits, mask=torch.ones(4)), "The mask must"),
        (lambda: layer(logits, strength=[torch.ones(4)]), r"\(1, 3\)"),
        (lambda: hinge_loss(logits, labels + 3, layer), "from 0 to 2"),
        (lambda: hinge_loss(logits, labels / 2, layer), "integers"),
        (lambda: hinge_loss(logits, labels, "crf"), "must be a CRF"),
        (lambda: hinge_loss(logits / 0, labels, layer), "NaN"),
        (lambda: negative_log_likelihood(logits, labels, layer, engine="icm"), "marginals"),
        (lambda: CRF.from_network(gs.MarkovNetwork(gs.Graph(2), 2)), "grid"),
    ]:
        with pytest.raises(gs.InputError, match=message):
            call()


def test_a_cnn_trained_through_the_layer_beats_the_cnn_alone(real_data):
    from benchmarks.layer import paired_accuracies

    alone, through = paired_accuracies(real_data, seeds=range(3))
    gains = through - alone
    assert gains.mean() > 3 * gains.std(ddof=1) / np.sqrt(len(gains))


@pytest.mark.parametrize("loss", LOSSES)
def test_the_mean_is_over_the_labelled_nodes_inside_the_mask(loss):
    torch.manual_seed(0)
    logits, table = torch.randn(1, 3, 5), torch.randn(3, 3)
    labels, mask = torch.tensor([[0, -100, 2, 1, 1]]), torch.tensor([[1, 1, 1, 1, 0]])
    total = loss(logits, labels, table, mask=mask, reduction="sum")
    assert total > 0
    assert torch.isclose(loss(logits, labels, table, mask=mask), total / 3)
