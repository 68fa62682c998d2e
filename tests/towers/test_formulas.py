"""Each tower against its formulas, written out one row at a time with plain autograd."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from pipeline.towers import MLP, AdaSparse, Star
from pipeline.towers.norm import PRIOR_ROWS
from pipeline.towers.ops.grouped import stacks


def moments(tower, x, domain, p):
    mean, square = x.mean(0), x.square().mean(0)
    if hasattr(tower.norm, "domain_mean"):
        own = x[domain == p]
        mean = (own.sum(0) + PRIOR_ROWS * mean) / (len(own) + PRIOR_ROWS)
        square = (own.square().sum(0) + PRIOR_ROWS * square) / (len(own) + PRIOR_ROWS)
    return mean, square - mean.square()


def mlp_row(tower, z, p):
    h = tower.norm.gamma * z + tower.norm.beta
    for layer in tower.layers:
        h = torch.relu(layer.weight.T @ h + layer.bias)
    return tower.output.weight.T @ h + tower.output.bias, []


def star_row(tower, z, p):
    norm, output, auxiliary = tower.norm, tower.output, tower.auxiliary
    h = z = norm.gamma * (1 + norm.domain_gamma[p]) * z + (norm.beta + norm.domain_beta[p])
    for layer in tower.layers:
        own = (1 + layer.domain_weight[p]).expand_as(layer.weight)
        h = torch.relu((own * layer.weight).T @ h + layer.bias + layer.domain_bias[p])
    own = 1 + output.domain_weight[p, :, None]
    main = (own * output.weight).T @ h + output.bias + output.domain_bias[p]
    side = torch.relu(auxiliary.weight.T @ z + auxiliary.bias + auxiliary.embedding[p])
    return main + auxiliary.output.weight.T @ side + auxiliary.output.bias, []


def straight_through(value, slope_of):
    return value.detach() + slope_of - slope_of.detach()


def adasparse_row(tower, z, p):
    h, ratios = tower.norm.gamma * z + tower.norm.beta, []
    for layer, pruner in zip(tower.layers, tower.pruners, strict=True):
        h = torch.relu(layer.weight.T @ h + layer.bias)
        weight = torch.cat([pruner.weight, pruner.embedding_weight])
        v = weight.T @ torch.cat([h, tower.embedding[p]]) + pruner.bias
        sigmoid = torch.sigmoid(tower.alpha * v)
        if tower.pruning.binary:
            mask = step = straight_through((sigmoid > 0.25).float(), sigmoid)
        elif tower.pruning.epsilon:
            step = straight_through((2 * sigmoid > 0.25).float(), sigmoid)
            mask = straight_through(2 * sigmoid * step, 2 * sigmoid)
        else:
            mask, step = 2 * torch.sigmoid(v), torch.ones_like(v)
        h = h * mask
        ratios.append(1 - step.mean())
    return tower.output.weight.T @ h + tower.output.bias, ratios


def literal(tower, x, domain):
    score = {MLP: mlp_row, Star: star_row, AdaSparse: adasparse_row}[type(tower)]
    scored = []
    for row, p in zip(x, domain.tolist(), strict=True):
        mean, variance = moments(tower, x, domain, p)
        scored.append(score(tower, (row - mean) / torch.sqrt(variance + 1e-3), p))
    logits, ratios = zip(*scored, strict=True)
    penalty = 0
    if isinstance(tower, AdaSparse) and tower.pruning.epsilon:
        for layer in zip(*ratios, strict=True):
            r = torch.stack(layer).mean()
            weight = 0 if 0.15 <= r <= 0.25 else tower.strength * abs(r.item() - 0.2)
            penalty += weight * abs(r - 0.2) / len(tower.layers)
    return torch.cat(logits), penalty


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_outputs_and_gradients_equal_the_literal_formulas(tower, batch, step, order):
    x, domain = batch
    if order == "sorted":
        x, domain = x[domain.argsort()], domain.sort().values
    tower(x + 1, domain)  # the moving averages must not matter
    expected = step(tower, x, domain, forward=literal)
    assert_close(step(tower, x, domain), expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_full_rank_equals_the_literal_formulas_for_domains_of_any_sizes(step, device, seed):
    """Short blocks are stacked, long ones stand alone, and an absent domain parts two stacks."""
    torch.manual_seed(seed)
    counts = torch.tensor([0, 1, 2, 3, 3, 3, 4, 5])[torch.randint(seed % 2, 8, (24,))]
    counts[torch.randint(24, (2,))] = torch.tensor([40, 130])
    domain = torch.repeat_interleave(counts).to(device)
    domain = domain if seed < 4 else domain[torch.randperm(len(domain))]
    tower, x = Star(6, 24, (7, 5), rank="full").to(device), torch.randn(len(domain), 6).to(device)
    with torch.no_grad():
        for parameter in tower.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    expected = step(tower, x, domain, forward=literal)
    assert_close(step(tower, x, domain), expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_stacking_changes_no_domain_s_result_in_bfloat16(step, monkeypatch, seed):
    def mixed(tower, x, domain):
        with torch.autocast("cpu", torch.bfloat16):
            return tower(x, domain), 0

    torch.manual_seed(seed)
    counts = torch.tensor([0, 1, 7, 16, 17, 40, 200, 230, 300])[torch.randint(9, (40,))]
    domain = torch.repeat_interleave(counts)
    domain = domain if seed % 2 else domain[torch.randperm(len(domain))]
    tower, x = Star(6, 40, (7, 5), rank="full"), torch.randn(len(domain), 6)
    with torch.no_grad():
        for parameter in tower.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    copy = deepcopy(tower)
    stacked = step(tower, x, domain, forward=mixed)
    monkeypatch.setattr("pipeline.towers.ops.grouped.STACK_DOMAINS", 1)
    assert_close(stacked, step(copy, x, domain, forward=mixed), atol=1e-3, rtol=0.02)


def test_stacks_hold_neighbours_of_about_one_size():
    counts = [0, 20, 30, 25, 28, 0, 5, 100, 90, 200, 200]
    expected = {(1, 4): 30, (4, 5): 28, (6, 7): 5, (7, 9): 100, (9, 10): 200, (10, 11): 200}
    assert {(run.start, run.stop): n for run, n in stacks(counts, most=3).items()} == expected


def test_a_single_domain_equals_the_literal_formulas(build, batch, step):
    tower, x, domain = build(1), batch[0], torch.zeros_like(batch[1])
    expected = step(tower, x, domain, forward=literal)
    assert_close(step(tower, x, domain), expected, atol=2e-5, rtol=1e-4)


def test_evaluation_after_one_batch_uses_that_batch_s_moments(tower, batch):
    tower(*batch)
    assert_close(tower.eval()(*batch), literal(tower, *batch)[0], atol=2e-5, rtol=1e-4)
