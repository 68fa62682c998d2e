"""Devices, towers and batches for the tower tests, which need only torch and pytest."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import fields
from functools import partial
from itertools import product
from threading import Barrier
from typing import Literal, get_args, get_origin

import pytest
import torch

from pipeline.towers import TOWERS

# No width here is a multiple of eight, which the grouped product needs padding for.
WIDTH, DOMAINS, LAYERS = 12, 5, (20, 10)


def variants():
    """Each tower of the catalog, with every combination of its settings' choices."""
    for name, spec in TOWERS.items():
        keys = [key for key in fields(spec.settings) if get_origin(key.type) is Literal]
        for values in product(*(get_args(key.type) for key in keys)):
            if "auto" not in values:
                settings = {key.name: value for key, value in zip(keys, values, strict=True)}
                yield "-".join([name, *values]), partial(spec.load(), **settings)


BUILDERS = dict(variants())
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(params=BUILDERS)
def build(request, device):
    """Builds a fresh tower of each kind, for a number of domains."""

    def built(domains=DOMAINS, width=WIDTH, **options):
        return BUILDERS[request.param](width, domains, LAYERS, **options).to(device)

    return built


@pytest.fixture
def perturbed():
    """Moves every parameter of a tower off its neutral starting value."""

    @torch.no_grad()
    def perturb(tower):
        for parameter in tower.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
        return tower

    return perturb


@pytest.fixture
def tower(build, perturbed):
    return perturbed(build())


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


@pytest.fixture
def two_workers(step):
    """`step` on two copies of a tower that share a batch; also the copies, and their exchanges."""

    def run(tower, batch, first_share):
        x, domain = batch
        replicas, posted, calls = [deepcopy(tower), deepcopy(tower)], [None, None], [0, 0]
        barrier = Barrier(2, timeout=20)

        def work(worker):
            def exchange(values):
                posted[worker] = values
                calls[worker] += 1
                barrier.wait()
                total = posted[0] + posted[1]
                barrier.wait()
                return total

            class AllReduce(torch.autograd.Function):
                forward = backward = staticmethod(lambda _, values: exchange(values))

            replicas[worker].sum_over_workers = AllReduce.apply
            real = (torch.arange(64, device=x.device) >= first_share) == bool(worker)
            with torch.autograd.set_multithreading_enabled(False):  # else both share a GPU's thread
                return step(replicas[worker], x, domain, real, scale=2.0)

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(work, range(2))
        averaged = {name: (first[name] + second[name]) / 2 for name in first}
        averaged["logits"] *= 2
        return averaged, replicas, calls

    return run
