"""A captured graph scores as the tower does, on batches unlike its example."""

from math import prod

import pytest
import torch
from torch.testing import assert_close

from pipeline.towers import Star

BATCH = {0: torch.export.Dim("batch")}


def assert_scores_alike(graph, tower, device):
    everywhere = [[p] for p in range(tower.domains)]
    mixed = [torch.randint(tower.domains, (rows,)).tolist() for rows in (2, 7, 256, 2100)]
    for domains in *everywhere, [tower.domains - 1] * 5, *mixed:
        domain = torch.tensor(domains, device=device)
        x = torch.randn(len(domain), tower.width, device=device)
        with torch.no_grad():
            assert_close(graph(x, domain), tower(x, domain), atol=2e-5, rtol=1e-4)


def test_an_exported_tower_takes_any_batch(tower, batch, device):
    tower(*batch)  # the moving averages leave their starting values
    example = batch[0][:3], batch[1].new_full((3,), 2)
    program = torch.export.export(tower.eval(), example, dynamic_shapes=(BATCH, BATCH))
    assert_scores_alike(program.module(), tower, device)
    assert program.state_dict.keys() == tower.state_dict().keys()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")  # of the tables' fixed shapes
@pytest.mark.parametrize(("domains", "tasks"), [(5, None), (5, ["click", "like"]), (1, ["click"])])
def test_a_trace_of_one_row_keeps_neither_its_domain_nor_its_size(
    build, perturbed, batch, device, domains, tasks
):
    tower = perturbed(build(domains, tasks=tasks)).eval()
    traced = torch.jit.trace(tower, (batch[0][:1], batch[1].new_zeros(1)), check_trace=False)
    assert_scores_alike(traced, tower, device)


def test_full_rank_exports_to_standard_operators_that_copy_no_weights_for_each_row(perturbed):
    tower = perturbed(Star({"user": 40, "ad": 24}, 3, (48, 32), rank="full", tasks=["a", "b"]))
    x, domain = torch.randn(1024, 64), torch.randint(3, (1024,))
    example, shapes = (tower.split(x), domain), ({"user": BATCH, "ad": BATCH}, BATCH)
    with torch.no_grad():  # where eager scoring of a round batch would call oneDNN
        graph = torch.export.export(tower.eval(), example, dynamic_shapes=shapes).module()
        with torch.profiler.profile(record_shapes=True) as profile:
            logits = graph(*example)
    assert_close(logits, tower(x, domain), atol=2e-5, rtol=1e-4)
    events = profile.events()
    assert {event.name.partition("::")[0] for event in events} == {"aten"}
    assert max(prod(shape) for event in events for shape in event.input_shapes) == x.numel()
    squeezed = [event.input_shapes[0] for event in events if event.name == "aten::squeeze"]
    assert all(1 in shape for shape in squeezed)  # torch lets other shapes pass, and ONNX does not
