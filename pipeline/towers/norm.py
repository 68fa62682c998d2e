"""Batch normalisation over the global batch, and STAR's partitioned form of it."""

import torch
from torch import Tensor, nn

from pipeline.towers.averages import advance
from pipeline.towers.ops.centre import Centre
from pipeline.towers.ops.modes import without_autocast
from pipeline.towers.ops.rows import Rows

EPSILON = 1e-3
"""Larger than is usual, so that embeddings which are still near zero are not blown up."""
PRIOR_ROWS = 32
"""A domain with this many rows in a batch gets moments halfway between its own and the batch's."""


def normalisation(
    mean: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """`γ (x − E) / √(Var + ε) + β`, as the scale and shift to apply to x."""
    scale = gamma * (variance + EPSILON).rsqrt()
    return scale, torch.addcmul(beta, mean, scale, value=-1)


def moments_of(sums: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance, each [G, n], from [G, 1 + 2n] sums of 1, x and x²."""
    counts, powers = sums[:, :1], sums[:, 1:]
    mean, square = (powers / counts.where(counts > 0, 1)).chunk(2, dim=1)
    return mean, (square - mean.square()).clamp(min=0)


def shrunk(sums: Tensor, total: Tensor) -> Tensor:
    """Each domain's sums, as if it also had `PRIOR_ROWS` rows typical of the whole batch."""
    return sums + PRIOR_ROWS * total / total[:, :1].clamp(min=1)


class Norm(nn.Module):
    """Normalises [B, width] by the moments of all workers' real rows."""

    mean: Tensor
    variance: Tensor
    steps: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.groups = 1  # how many sets of moments there are
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(1, width))
        self.register_buffer("variance", torch.ones(1, width))
        self.register_buffer("steps", torch.zeros(1, 1))

    def forward(self, x: Tensor, rows: Rows) -> Tensor:
        with without_autocast(x):
            if self.training:
                # Measuring from the moving mean, which all workers share, keeps a large mean
                # from swamping either bfloat16 or E[x²] − E[x]².
                x, sums = Centre.apply(x, self.mean, rows, self.groups)
                moments = self.batch_moments(rows.sum_over_workers(sums))
            else:
                x, moments = x.to(self.mean.dtype), self.moving_moments()
            scale, shift = normalisation(*moments, *self.gamma_and_beta())
            return rows.affine(x, scale, shift).to(rows.dtype)

    def gamma_and_beta(self) -> tuple[Tensor, Tensor]:
        return self.gamma, self.beta

    def moving_moments(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.variance

    def batch_moments(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The moments of the centred batch, which also enter the moving averages."""
        mean, variance = moments_of(sums)
        weight = advance(self.steps, sums[:, :1])
        self.mean.addcmul_(mean.detach(), weight)
        self.variance.lerp_(variance.detach(), weight)
        return mean, variance


class PartitionedNorm(Norm):
    """Shared moments, with each domain's own scale `γ γ_p` and bias `β + β_p`."""

    PER_DOMAIN: tuple[str, ...] = ("domain_gamma", "domain_beta")

    def __init__(self, width: int, domains: int) -> None:
        super().__init__(width)
        self.domain_gamma = nn.Parameter(torch.zeros(domains, width))  # γ_p − 1
        self.domain_beta = nn.Parameter(torch.zeros(domains, width))

    def gamma_and_beta(self) -> tuple[Tensor, Tensor]:
        gamma = torch.addcmul(self.gamma, self.gamma, self.domain_gamma)
        return gamma, self.beta + self.domain_beta


class PartitionedMomentsNorm(PartitionedNorm):
    """The paper's form, in which each domain also has its own moments."""

    PER_DOMAIN = (*PartitionedNorm.PER_DOMAIN, "domain_mean", "domain_variance", "domain_steps")
    domain_mean: Tensor  # E_p − E
    domain_variance: Tensor  # (Var_p − Var) / (Var + ε)
    domain_steps: Tensor

    def __init__(self, width: int, domains: int) -> None:
        super().__init__(width, domains)
        self.groups = domains
        self.register_buffer("domain_mean", torch.zeros(domains, width))
        self.register_buffer("domain_variance", torch.zeros(domains, width))
        self.register_buffer("domain_steps", torch.zeros(domains, 1))

    def moving_moments(self) -> tuple[Tensor, Tensor]:
        variance = torch.addcmul(self.variance, self.variance + EPSILON, self.domain_variance)
        return self.mean + self.domain_mean, variance

    def batch_moments(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        total = sums.sum(0, keepdim=True)
        shared_mean, shared_variance = super().batch_moments(total)
        mean, variance = moments_of(shrunk(sums, total))
        with torch.no_grad():
            weight = advance(self.domain_steps, sums[:, :1])
            excess = (variance - shared_variance) / (shared_variance + EPSILON)
            self.domain_mean.lerp_(mean - shared_mean, weight)
            self.domain_variance.lerp_(excess, weight)
        return mean, variance
