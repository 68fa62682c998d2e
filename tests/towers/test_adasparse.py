"""AdaSparse's masks, regulariser and schedules."""

import pytest
import torch
import torch.nn.functional as F

from pipeline.towers import AdaSparse
from pipeline.towers.adasparse import ALPHA, PRUNINGS, STRENGTH, sparsity_penalty


@pytest.mark.parametrize(
    ("pruning", "expected"),
    [
        ("binarization", [0, 0, 1, 1]),
        ("fusion", [0, 0.4, 1, 1.8]),
        ("scaling", [0.2, 0.4, 1, 1.8]),
    ],
)
def test_masks_hold_exact_zeros(pruning, expected, device):
    mask, kept = PRUNINGS[pruning].mask(torch.tensor([[0.1, 0.2, 0.5, 0.9]], device=device))
    assert torch.equal(mask.cpu(), torch.tensor([expected]).float())
    assert kept.item() == mask.count_nonzero()


@pytest.mark.parametrize("pruning", ["fusion", "binarization"])
def test_nothing_of_a_pruned_unit_reaches_the_next_layer(pruning, batch, device):
    tower = AdaSparse(12, 5, (8, 8), pruning=pruning).to(device)
    with torch.no_grad():
        for layer, pruner in zip(tower.layers, tower.pruners, strict=True):
            layer.bias += 3
            pruner.weight.zero_()
            pruner.bias[:2] = -1
    received = []
    for module in tower.layers[1], tower.output:
        module.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0]))
    tower(*batch)
    assert [h.any(0).tolist() for h in received] == [[False] * 2 + [True] * 6] * 2
    assert tower.statistics() == {"sparsity": [[0.25, 0, 0.25, 0.25, 0.25]] * 2}


def test_the_penalty_is_zero_in_the_band_and_pulls_towards_it_outside():
    ratios = torch.tensor([0.0, 0.16, 0.24, 0.5], requires_grad=True)
    penalty = sparsity_penalty(ratios, (0.15, 0.25), torch.tensor(2.0))
    penalty.backward()
    assert penalty.item() == pytest.approx(2 * (0.2**2 + 0.3**2) / 4)
    assert ratios.grad.sign().tolist() == [-1, 0, 0, 1]


@pytest.mark.parametrize("pruning", ["fusion", "binarization"])
@pytest.mark.parametrize("band", [(0.15, 0.25), (0.5, 0.6)], ids=str)
def test_training_brings_sparsity_into_the_band_and_still_learns(band, pruning, device):
    tower = AdaSparse(16, 3, (48, 32), pruning=pruning, sparsity=band).to(device)
    optimizer = torch.optim.AdamW(tower.parameters(), 0.003, fused=True)
    truth = torch.randn(3, 16, device=device)
    for number in range(400):
        x, domain = torch.randn(256, 16, device=device), torch.randint(3, (256,), device=device)
        click = torch.bernoulli(torch.sigmoid((x * truth[domain]).sum(1)))
        tower.set_progress(number / 100)
        loss = F.binary_cross_entropy_with_logits(tower(x, domain), click)
        (loss + tower.penalty()).backward()
        optimizer.step()
        optimizer.zero_grad()
    for by_domain in tower.statistics()["sparsity"]:
        assert band[0] <= sum(by_domain) / 3 <= band[1]
    assert loss < 0.45  # guessing gives 0.69


def test_schedules_rise_to_their_caps_are_saved_and_stand_still_in_evaluation():
    def schedules(tower):
        return tower.alpha.item(), tower.strength.item()

    tower, restored = AdaSparse(4, 2), AdaSparse(4, 2)
    starts, caps = zip(ALPHA, STRENGTH, strict=True)
    for fraction, expected in (0, starts), (7, caps):
        tower.set_progress(fraction)
        assert schedules(tower) == pytest.approx(expected)
    tower.set_progress(0.5)
    restored.load_state_dict(tower.state_dict())
    restored.eval().set_progress(1)
    assert schedules(restored) == schedules(tower) < caps
