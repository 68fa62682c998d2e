"""A tower of stock layers behaves as those layers do in one process, on the real rows."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pipeline.towers import MLP, TOWERS, Tower, build_tower
from pipeline.towers.catalog import TowerSpec

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


class Stock(Tower):
    def __init__(self, *layers, tasks=None):
        super().__init__(12, 5, tasks=tasks)
        self.net = nn.Sequential(*layers)

    def logits(self, x, rows):
        return self.net(x)


class Biased(MLP):
    """Written for one task and a plain width."""

    PER_DOMAIN = ("domain_bias",)

    def __init__(self, width, domains, layers):
        super().__init__(width, domains, layers)
        self.domain_bias = nn.Parameter(torch.zeros(domains, 1))

    def logits(self, x, rows):
        return super().logits(x, rows) + rows.lookup(self.domain_bias).squeeze(1)


@pytest.fixture
def stock(device, perturbed):
    tower = Stock(
        nn.Linear(12, 12),
        nn.Unflatten(1, (4, 3)),
        nn.BatchNorm1d(4, momentum=None),
        nn.Flatten(),
        nn.Tanh(),
        nn.BatchNorm1d(12, affine=False),
        nn.Linear(12, 8),
        nn.LayerNorm(8),
        nn.Linear(8, 2),
        tasks=["click", "like"],
    )
    return perturbed(tower).to(device)


def layers_alone(tower, x, domain):
    return tower.net(x), 0


@pytest.mark.parametrize("first_share", [1, 23, 64])
def test_batch_norm_measures_the_real_rows_of_all_workers(
    stock, batch, step, two_workers, first_share
):
    averaged, replicas, _ = two_workers(stock, batch, first_share)
    assert_close(averaged, step(stock, *batch, forward=layers_alone), **CLOSE)
    assert_close(replicas[0].state_dict(), stock.state_dict(), **CLOSE)
    assert_close(replicas[0].state_dict(), replicas[1].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("rows", [0, 1])
def test_too_few_rows_for_a_variance_leave_it_alone(stock, batch, step, device, rows):
    result = step(stock, *batch, torch.arange(64, device=device) < rows)
    assert all(value.isfinite().all() for value in result.values())
    assert (stock.net[5].running_var == 1).all()
    assert stock.net[2].running_mean.any() == bool(rows)


def test_a_frozen_batch_norm_keeps_its_averages(stock, batch):
    stock.net[2].eval()
    assert_close(deepcopy(stock)(*batch), stock.net(batch[0]), **CLOSE)


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("mixed", [False, True], ids=["fp32", "autocast"])
def test_stock_layers_run_in_the_caller_s_precision(stock, batch, step, device, given, mixed):
    def forward(tower, x, domain):
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            return tower(x.to(given), domain), 0

    exact, seen = step(deepcopy(stock), *batch), []
    stock.net[6].register_forward_hook(lambda _, __, out: seen.append(out.dtype))
    rounded = step(stock, *batch, forward=forward)
    assert seen == [torch.bfloat16 if mixed else torch.float32]
    assert_close(rounded, exact, atol=0.1, rtol=0.02)


def test_stock_layers_export(stock, batch):
    x, domain = batch
    stock.net.insert(1, nn.Dropout(0.5))
    stock(x, domain)
    rows = {0: torch.export.Dim("batch")}
    graph = torch.export.export(stock.eval(), batch, dynamic_shapes=(rows, rows)).module()
    assert_close(graph(x[:1], domain[:1]), stock(x, domain)[:1], **CLOSE)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Linear(12, 3)], r"Stock.logits must return \[B, 1\]"),
        ([nn.Unflatten(1, (4, 3)), nn.Flatten(0, 1), nn.BatchNorm1d(3)], "needs all 64 rows"),
    ],
)
def test_a_mistake_in_a_tower_is_named(layers, message):
    with pytest.raises(ValueError, match=message):
        Stock(*layers)(torch.randn(64, 12), torch.zeros(64).long())


def test_a_tower_that_knows_nothing_of_tasks_is_built_for_one(monkeypatch):
    monkeypatch.setitem(TOWERS, "biased", TowerSpec("Biased", f"{__name__}:Biased"))
    tower = build_tower("biased", {"user": 4, "ad": 4}, 3, ["click"], {"layers": [4]})
    assert tower(torch.randn(5, 8), torch.tensor([0, 2, 1, 1, 0])).shape == (5, 1)
    assert tower.per_domain() == {"domain_bias"}
    with pytest.raises(ValueError, match="scores one task"):
        build_tower("biased", {"user": 4}, 3, ["click", "like"], {"layers": [4]})
