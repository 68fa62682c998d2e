import numpy as np
import pytest
import torch

from pipeline.config.job import ModelSettings
from pipeline.data.columns import Columns
from pipeline.features.kinds import features_of, grouped
from pipeline.features.kinds.numbers import KNOTS, LINE_SCALE
from pipeline.features.spec import FeatureSpec
from pipeline.models.lookup import LocalTables, Lookup
from pipeline.models.network import Network, chained, summed_loss
from pipeline.models.spec import ModelSpec, TaskSpec, tables_of

TASKS = TaskSpec("click"), TaskSpec("like", weight=3), TaskSpec("purchase", given="click")


def test_a_number_is_a_line_plus_steps_between_its_knots_and_a_null_is_apart():
    torch.manual_seed(0)
    (numbers,) = grouped(features_of(Columns(numbers=("x",))))
    weights = torch.nn.ParameterDict(numbers.initial_parameters(1)).requires_grad_(False)
    steps = weights.steps.normal_().flatten().numpy()
    null, slope = weights.line.normal_().flatten().numpy()
    places = np.array([-1, 0, 0.25, 7, 15.5, KNOTS - 1], np.float32)
    corners = np.cumulative_sum(steps, include_initial=True) - steps.sum() / 2
    expected = np.interp(places, np.arange(-1, KNOTS), corners) - null * (places < 0)
    expected += slope * LINE_SCALE * (places - KNOTS // 2)
    (found,) = numbers.embed({"number": torch.from_numpy(places)[:, None]}, None, weights)
    np.testing.assert_allclose(found.flatten(), expected, atol=1e-5)


@pytest.mark.parametrize("sharded", ["", "a", "b", "ac", "abc"])
def test_lookup_finds_each_features_own_table_wherever_it_is(sharded):
    features = [FeatureSpec(str(i), "id", str(i), table) for i, table in enumerate("abcab")]
    weights = {name: torch.randn(rows, 4) for name, rows in {"a": 5, "b": 7, "c": 6}.items()}
    tables = tables_of(features, {name: len(rows) for name, rows in weights.items()}, 4)
    slots = torch.randint(5, (9, 5), dtype=torch.int32)
    expected = {one.name: weights[one.table][slots[:, i]] for i, one in enumerate(features)}
    local = [table for table in tables if table.name not in sharded]
    matrix = torch.cat([torch.zeros(0, 4), *(weights[table.name] for table in local)])
    found = {one.name: expected[one.name] for one in features if one.table in sharded}
    parts = Lookup(LocalTables(local), matrix, found).ids(features, slots)
    assert torch.equal(torch.cat(parts, 1), torch.cat([*expected.values()], 1))


def test_a_task_that_follows_another_scores_the_product_and_losses_are_weighted():
    logits = torch.tensor([[-30.0, 1, 2], [0.5, -1, 40], [3, 0, -2]], dtype=torch.float64)
    own, scores = logits.sigmoid(), chained(logits, TASKS).sigmoid()
    torch.testing.assert_close(scores[:, 2], own[:, 0] * own[:, 2], atol=0, rtol=1e-9)
    assert torch.equal(scores[:, :2], own[:, :2])
    labels, weight = torch.eye(3), torch.tensor([1.0, 2, 0], dtype=torch.float64)
    by_hand = -torch.where(labels > 0, own, (-logits).sigmoid()).log() * weight[:, None]
    expected = by_hand.sum(0) @ torch.tensor([1.0, 3, 1], dtype=torch.float64)
    torch.testing.assert_close(summed_loss(logits, labels, weight, TASKS), expected)


def test_the_tower_gets_named_inputs_and_gives_a_logit_for_each_task():
    features = features_of(Columns(ids=("ad",), numbers=("price",)))
    tables = tables_of(features, {"ad": 3}, 4)
    network = Network(ModelSpec(features, tables, TASKS, 2, ModelSettings(embedding_dim=4)))
    batch = {"id": torch.ones(5, 1).int(), "number": torch.ones(5, 1), "domain": torch.ones(5)}
    assert network.tower.inputs == {"ad": 4, "price": 4}
    assert network(batch, Lookup(LocalTables(tables), torch.randn(3, 4))).shape == (5, 3)
