"""Times the towers' training steps against their rivals, side by side and at equal precision.

python -m benchmarks.towers [--device cuda]
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.towers import MLP, AdaSparse, Star, Tower

BATCH, WIDTH, LAYERS = 4096, 20 * 16, (256, 128, 64)
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}
WARM_UP_SECONDS, TIMED_SECONDS, MOST_SECONDS = 0.5, 0.5, 2.0
"""For each side of each comparison. A side so slow that it has used the most gets no more turns."""

Step = Callable[[], None]


class EveryTowerStar(nn.Module):
    """STAR as public implementations write it: every domain's tower scores every row."""

    def __init__(self, domains: int) -> None:
        super().__init__()
        shapes = list(pairwise([WIDTH, *LAYERS, 1]))
        self.norm = nn.BatchNorm1d(WIDTH, affine=False)
        self.gamma = nn.Parameter(torch.ones(WIDTH))
        self.beta = nn.Parameter(torch.zeros(WIDTH))
        self.gammas = nn.ParameterList(torch.ones(WIDTH) for _ in range(domains))
        self.betas = nn.ParameterList(torch.zeros(WIDTH) for _ in range(domains))
        self.shared = nn.ModuleList(nn.Linear(*shape) for shape in shapes)
        self.towers = nn.ModuleList(
            nn.ModuleList(nn.Linear(*shape) for shape in shapes) for _ in range(domains)
        )
        for name, parameter in self.towers.named_parameters():
            nn.init.constant_(parameter, float(name.endswith("weight")))
        self.auxiliary = nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, x: Tensor, domain: Tensor) -> Tensor:
        z = self.norm(x)
        logits = z.new_zeros(len(x))
        for p, tower in enumerate(self.towers):
            h = torch.addcmul(self.beta + self.betas[p], z, self.gamma * self.gammas[p])
            for depth, (shared, own) in enumerate(zip(self.shared, tower.children(), strict=True)):
                assert isinstance(shared, nn.Linear) and isinstance(own, nn.Linear)
                h = F.linear(h, shared.weight * own.weight, shared.bias + own.bias)
                h = h.relu_() if depth < len(LAYERS) else h
            logits = torch.where(domain == p, h.squeeze(1), logits)
        return logits + self.auxiliary(z).squeeze(1)


def training_step(
    build: Callable[[int], nn.Module], domains: int, device: str, dtype: torch.dtype
) -> Step:
    """Forward, backward to the embeddings, and fused AdamW."""
    model = build(domains).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    x = torch.randn(BATCH, WIDTH, device=device, requires_grad=True)
    label = (torch.rand(BATCH, device=device) < 0.1).float()
    # The domains' sizes change from step to step, as in training, which kernel caches feel.
    draws = cycle(torch.randint(domains, (256, BATCH), device=device).sort().values)

    def step() -> None:
        with torch.autocast(x.device.type, dtype, enabled=dtype != torch.float32):
            logits = model(x, next(draws))
        loss = F.binary_cross_entropy_with_logits(logits, label)
        (loss + model.penalty() if isinstance(model, Tower) else loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        x.grad = None

    return step


def adasparse_products(_domains: int, device: str, dtype: torch.dtype) -> Step:
    """The three matrix products of each of AdaSparse's layers and pruners, and nothing else."""
    shapes = [*pairwise([WIDTH, *LAYERS, 1]), *((units, units) for units in LAYERS)]
    draw = partial(torch.randn, device=device, dtype=dtype)
    operands = [(draw(BATCH, m), draw(m, n), draw(BATCH, n)) for m, n in shapes]

    def step() -> None:
        for x, weight, grad in operands:
            torch.mm(x, weight)
            torch.mm(grad, weight.T)
            torch.mm(x.T, grad)

    return step


STEPS: dict[str, Callable[[int, str, torch.dtype], Step]] = {
    "STAR, full rank": partial(training_step, partial(Star, WIDTH, rank="full")),
    "STAR, rank one": partial(training_step, partial(Star, WIDTH, rank="one")),
    "AdaSparse": partial(training_step, partial(AdaSparse, WIDTH)),
    "MLP": partial(training_step, partial(MLP, WIDTH)),
    "every tower": partial(training_step, EveryTowerStar),
    "its products": adasparse_products,
}


@dataclass(frozen=True)
class Comparison:
    """Some towers against one rival, with each tower's target."""

    domains: int
    rival: str
    targets: dict[str, float]
    speedup: bool = False
    """Whether a target is the least speed-up over the rival, or the most time relative to it."""


COMPARISONS = [
    Comparison(3, "every tower", {"STAR, full rank": 2.5}, speedup=True),
    Comparison(19, "every tower", {"STAR, full rank": 10, "STAR, rank one": 10}, speedup=True),
    Comparison(64, "every tower", {"STAR, full rank": 20, "STAR, rank one": 20}, speedup=True),
    Comparison(150, "MLP", {"STAR, full rank": 3, "STAR, rank one": 1.25}),
    Comparison(19, "its products", {"AdaSparse": 1.5}),
]


def milliseconds(steps: dict[str, Step], device: str) -> dict[str, float]:
    """Each step's median time. The steps take turns, so that a busy machine slows all alike."""

    def times(step: Step, seconds: float) -> Iterator[float]:
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            step()
            if device != "cpu":
                torch.accelerator.synchronize(device)
            yield 1000 * (time.perf_counter() - start)

    for step in steps.values():
        list(times(step, WARM_UP_SECONDS))
    samples: dict[str, list[float]] = {name: [] for name in steps}
    turns = 3
    for _ in range(turns):
        for name, step in steps.items():
            if sum(samples[name]) < 1000 * MOST_SECONDS:
                samples[name] += times(step, TIMED_SECONDS / turns)
    return {name: statistics.median(values) for name, values in samples.items()}


def measure(device: str = "cpu") -> dict[str, list[dict]]:
    """For each precision, one row for each tower in each comparison."""
    torch.manual_seed(0)
    results: dict[str, list[dict]] = {precision: [] for precision in PRECISIONS}
    for precision, dtype in PRECISIONS.items():
        for case in COMPARISONS:
            names = [*case.targets, case.rival]
            ms = milliseconds({n: STEPS[n](case.domains, device, dtype) for n in names}, device)
            for tower, target in case.targets.items():
                ratio = ms[case.rival] / ms[tower] if case.speedup else ms[tower] / ms[case.rival]
                results[precision].append(
                    {
                        "tower": tower,
                        "rival": case.rival,
                        "domains": case.domains,
                        "ms": ms[tower],
                        "rival_ms": ms[case.rival],
                        "kind": "as fast" if case.speedup else "the time",
                        "ratio": ratio,
                        "target": target,
                        "met": ratio >= target if case.speedup else ratio <= target,
                    }
                )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="a torch device, such as cuda")
    results = measure(parser.parse_args().device)
    print(f"{'':6}{'Tower':16}{'Domains':>7}{'ms':>8}  {'Rival':13}{'ms':>8}{'Ratio':>8}", end="")
    print(f"{'Target':>18}")
    line = (
        "{tower:16}{domains:7}{ms:8.1f}  {rival:13}{rival_ms:8.1f}{ratio:7.2f}× {kind:9}{target:7}×"
    )
    for precision, rows in results.items():
        for row in rows:
            print(f"{precision:6}{line.format(**row)}  {'met' if row['met'] else 'missed'}")


if __name__ == "__main__":
    main()
