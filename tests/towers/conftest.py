"""Devices, towers and batches for the tower tests, which need only torch and pytest."""

from functools import partial

import pytest
import torch

from pipeline.towers import MLP, AdaSparse, Star

# No width here is a multiple of eight, which the grouped product needs padding for.
WIDTH, DOMAINS, LAYERS = 12, 5, (20, 10)
BUILDERS = {
    "mlp": MLP,
    **{
        f"star-{rank}-{moments}": partial(Star, rank=rank, moments=moments)
        for rank in ("full", "one")
        for moments in ("shared", "domain")
    },
    **{
        f"adasparse-{pruning}": partial(AdaSparse, pruning=pruning)
        for pruning in ("fusion", "scaling", "binarization")
    },
}
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(params=BUILDERS)
def build(request, device):
    """Builds a fresh tower of each kind, for a number of domains."""
    return lambda domains=DOMAINS: BUILDERS[request.param](WIDTH, domains, LAYERS).to(device)


@pytest.fixture
def tower(build):
    """Each kind of tower, with every parameter moved off its neutral starting value."""
    tower = build()
    with torch.no_grad():
        for parameter in tower.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return tower


@pytest.fixture
def batch(device):
    """64 shuffled rows. Domain 1 has none, and domain 3 has one."""
    domain = torch.tensor([0] * 37 + [2] * 16 + [3] + [4] * 10)[torch.randperm(64)]
    x = 1.5 * torch.randn(64, WIDTH) + 0.5 * domain[:, None]
    return x.to(device), domain.to(device)


@pytest.fixture
def step():
    """One forward and backward pass, which returns the logits and every gradient by name."""

    def run(tower, x, domain, real=None, *, forward=None, scale=1.0):
        x = x.clone().requires_grad_()
        if forward is None:
            logits, penalty = tower(x, domain, real), tower.penalty()
        else:
            logits, penalty = forward(tower, x, domain)
        loss = scale * torch.nn.functional.softplus(logits).sum() / 64 + penalty
        inputs = {"x": x, **dict(tower.named_parameters())}
        gradients = torch.autograd.grad(loss, list(inputs.values()))  # fails if one is unused
        return {"logits": logits.detach(), **dict(zip(inputs, gradients, strict=True))}

    return run
