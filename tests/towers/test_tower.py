"""What every tower promises its callers."""

import json
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline.towers import MLP, AdaSparse, Star, build_tower

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def test_a_domain_s_parameters_get_gradient_from_its_own_rows_only(tower, batch):
    x, domain = batch
    tower(x, domain)[domain == 2].sum().backward()
    for name, parameter in tower.named_parameters():
        if name in tower.per_domain():
            assert parameter.grad.flatten(1).any(1).tolist() == [0, 0, 1, 0, 0], name


def test_a_row_scores_the_same_alone_and_evaluation_changes_no_state(tower, batch):
    x, domain = batch
    tower(x, domain)
    before, penalty = deepcopy(tower.state_dict()), tower.penalty()
    tower.eval()
    with torch.inference_mode():
        alone = torch.cat([tower(x[i : i + 1], domain[i : i + 1]) for i in range(len(x))])
        assert_close(alone, tower(x, domain), **CLOSE)
        assert_close(alone[:9], tower(x[:9], domain[:9]), **CLOSE)
        assert_close(alone.repeat(40), tower(x.repeat(40, 1), domain.repeat(40)), **CLOSE)
        assert tower(x[:0], domain[:0]).shape == (0,)
    assert_close(tower.state_dict(), before, atol=0, rtol=0)
    assert tower.penalty() == penalty


def test_padding_changes_nothing_whatever_it_holds(tower, batch, step):
    x, domain = batch
    padded_tower = deepcopy(tower)
    real = torch.arange(80, device=x.device) % 5 != 0
    padded_x, padded_domain = x.new_full((80, x.shape[1]), torch.nan), domain.new_full((80,), -1)
    padded_x[real], padded_domain[real] = x, domain
    padded = step(padded_tower, padded_x, padded_domain, real)
    for name in "x", "logits":
        assert not padded[name][~real].any()
        padded[name] = padded[name][real]
    assert_close(padded, step(tower, x, domain), **CLOSE)
    assert_close(padded_tower.state_dict(), tower.state_dict(), **CLOSE)


def test_a_batch_of_nothing_but_padding_leaves_no_trace(tower, batch, step):
    x, domain = batch
    before = deepcopy(tower.state_dict())
    result = step(tower, x, domain, torch.zeros_like(domain, dtype=torch.bool))
    assert not any(value.any() for value in result.values())
    assert tower.penalty() == 0
    assert_close(tower.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("first_share", [23, 64], ids=["uneven", "one-worker-all-padding"])
def test_two_workers_equal_one_at_the_same_global_batch(
    tower, batch, step, two_workers, first_share
):
    averaged, replicas, calls = two_workers(tower, batch, first_share)
    assert_close(averaged, step(tower, *batch), **CLOSE)
    assert_close(replicas[0].state_dict(), tower.state_dict(), **CLOSE)
    assert_close(replicas[0].state_dict(), replicas[1].state_dict(), atol=0, rtol=0)
    assert calls[0] == calls[1] <= (4 if isinstance(tower, AdaSparse) else 2)


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
def test_bfloat16_training_stays_close_to_float32(tower, batch, step, device, given):
    def mixed(tower, x, domain):
        with torch.autocast(device, torch.bfloat16):
            return tower(x.to(given), domain), tower.penalty()

    # Thousands of rows: a running total kept in bfloat16 would stall long before that.
    domain = batch[1].repeat(64)
    x = torch.randn(len(domain), tower.width, device=device)
    exact, rounded = step(deepcopy(tower), x, domain), step(tower, x, domain, forward=mixed)
    assert rounded["logits"].dtype == torch.float32
    assert (rounded["logits"] != rounded["logits"].bfloat16()).any()
    assert (rounded["logits"] - exact["logits"]).abs().median() < 0.01
    # Rounding flips a few ReLUs and masks, and each flip changes a row's gradient wholly.
    for name in exact:
        tolerance = 0.25 if name == "x" else 0.1
        assert (rounded[name] - exact[name]).norm() <= tolerance * exact[name].norm(), name


@pytest.mark.parametrize("mixed", [False, True], ids=["fp32", "bf16"])
def test_the_code_for_accelerators_agrees_with_the_code_for_cpus(tower, batch, step, mixed):
    """Covers the grouped product, and the sums that never read a value back, on any device."""
    other = deepcopy(tower)
    logits = other.logits
    other.logits = lambda x, rows: logits(x, replace(rows, on_host=not rows.on_host))

    def forward(tower, x, domain):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=mixed):
            return tower(x, domain), tower.penalty()

    results = [step(each, *batch, forward=forward) for each in (tower, other)]
    for name, expected in results[0].items():
        error = (results[1][name] - expected).norm()
        assert error <= (0.15 if mixed else 1e-4) * expected.norm(), name


class HostReads(TorchDispatchMode):
    """Counts the grouped products for which a GPU of compute capability 9 or 10 would be read.

    Torch's `_grouped_mm_cuda` has a kernel for bfloat16 only, and so has the meta device. Other
    types go to `_grouped_mm_fallback` (ATen/native/GroupedMMUtils.h), which calls `offs.cpu()`.
    """

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._grouped_mm.default and args[0].dtype != torch.bfloat16:
            self.count += 1
            return func(args[0].bfloat16(), args[1].bfloat16(), *args[2:]).to(args[0].dtype)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_only_full_rank_in_float32_reads_values_back_from_the_device(build, batch, step, dtype):
    """Tensors on the meta device have no values, so any read that is not counted raises."""
    tower, (x, domain) = build().to("meta"), (tensor.to("meta") for tensor in batch)
    logits = tower.logits  # the meta device has no autocast
    tower.logits = lambda x, rows: logits(x, replace(rows, dtype=dtype))
    with HostReads() as reads:
        step(tower, x, domain, domain > 0)
    falls_back = getattr(tower, "rank", None) == "full" and dtype == torch.float32
    assert reads.count == (3 * len(tower.layers) if falls_back else 0)  # one forward, two backward


def test_each_task_scores_as_a_tower_that_has_only_its_head(build, perturbed, batch, step):
    x, domain = batch
    real = torch.arange(64, device=x.device) % 5 != 0
    tower = perturbed(build(tasks=["click", "like", "purchase"]))
    state, together = deepcopy(tower.state_dict()), step(tower, x, domain, real)
    assert together["logits"].shape == (64, 3)
    for head, task in enumerate(tower.tasks):
        alone = build(tasks=[task])
        for name, value in alone.state_dict().items():
            is_shared = value.shape == state[name].shape
            assert is_shared == ("output." not in name)
            value.copy_(state[name] if is_shared else state[name].chunk(3, -1)[head])
        assert_close(alone(x, domain, real), together["logits"][:, head : head + 1], **CLOSE)


def test_names_change_neither_the_starting_weights_nor_the_logits(build, batch):
    x, domain = batch
    torch.manual_seed(1)
    plain = build()
    torch.manual_seed(1)
    named = build(width={"user": 8, "item": 4}, tasks=["click"])
    assert_close(named.state_dict(), plain.state_dict(), atol=0, rtol=0)
    parts = {"item": x[:, 8:], "user": x[:, :8]}
    assert_close(named(parts, domain), plain(x, domain)[:, None], atol=0, rtol=0)
    assert_close(named.split(x), parts)
    assert named.split(x)["item"].data_ptr() == parts["item"].data_ptr()


def test_bfloat16_input_needs_no_autocast(tower, batch, step):
    x, domain = batch[0].bfloat16(), batch[1]
    for training in True, False:
        expected = step(deepcopy(tower.train(training)), x.float(), domain)
        expected["x"] = expected["x"].bfloat16()
        assert_close(step(tower, x, domain), expected)


def test_a_large_mean_does_not_swamp_the_normalisation(build, batch, device):
    x, domain = batch
    plain = build()
    shifted = deepcopy(plain)
    for _ in range(2):
        with torch.autocast(device, torch.bfloat16):
            expected, actual = plain(x, domain), shifted(x + 1000, domain)
    assert (actual - expected).abs().median() < 0.01


def test_a_domain_added_to_a_trained_tower_starts_as_the_shared_model(tower, build, batch):
    x, domain = batch
    tower(x, domain)
    grown, shared = build(tower.domains + 1), build(1)
    for name, value in tower.state_dict().items():
        if name in tower.per_domain():
            assert len(value) == tower.domains and not grown.state_dict()[name].any()
            grown.state_dict()[name][:-1] = value
        else:
            grown.state_dict()[name].copy_(value)
            shared.state_dict()[name].copy_(value)
    for each in tower, grown, shared:
        each.eval()
    assert_close(grown(x, domain), tower(x, domain), **CLOSE)
    new = torch.full_like(domain, tower.domains)
    assert_close(grown(x, new), shared(x, torch.zeros_like(domain)), **CLOSE)


def test_a_copy_taken_in_training_scores_alike(tower, batch, step):
    step(tower, *batch)
    copy = deepcopy(tower)
    assert torch.equal(copy.eval()(*batch), tower.eval()(*batch))
    assert json.loads(json.dumps(copy.statistics())) == tower.statistics()


def test_a_domain_without_rows_keeps_the_shared_moments(batch, device):
    tower = Star(12, 5, moments="domain").to(device)
    tower(*batch)
    mean, variance = tower.norm.moving_moments()
    assert_close(mean[1], batch[0].mean(0))
    assert_close(variance[1], batch[0].var(0, correction=0))
    assert (mean[4] > mean[0]).all()


def test_automatic_rank_is_full_for_a_few_domains():
    towers = [build_tower("star", {"user": 4}, domains, ["click"], {}) for domains in (1, 4, 5)]
    assert [tower.settled() for tower in towers] == [{"rank": r} for r in ("full", "full", "one")]
    assert Star(4, 2, rank="one").settled() == MLP(4).settled() == {}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MLP(4, layers=()), "one hidden layer"),
        (lambda: MLP({}), "one input"),
        (lambda: MLP(4, tasks="like"), "different names"),
        (lambda: MLP(4, tasks=[]), "one or more"),
        (lambda: MLP({"ad": 4})({"id": torch.ones(3, 4)}, torch.zeros(3).long()), '"ad"'),
        (lambda: MLP({"ad": 4})({"ad": torch.ones(3, 5)}, torch.zeros(3).long()), r"\[3, 5\]"),
        (lambda: Star(4, 0), "one domain"),
        (lambda: Star(4, 2, rank="two"), "auto, full or one"),
        (lambda: Star(4, 2, moments="own"), "shared or domain"),
        (lambda: AdaSparse(4, 2, pruning="hard"), "fusion, scaling or binarization"),
        (lambda: AdaSparse(4, 2, sparsity=(0.3, 0.2)), "lowest, highest"),
        (lambda: MLP(4)(torch.ones(3, 5), torch.zeros(3).long()), r"\[B, 4\]"),
        (lambda: MLP(4)(torch.ones(3, 4), torch.zeros(3, 1).long()), r"\[3, 1\]"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
