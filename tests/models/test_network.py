import numpy as np
import torch

from pipeline.features.encoder import KNOTS
from pipeline.models.network import LINE_SCALE, NumberEmbedding


def test_a_number_is_a_line_plus_steps_between_its_knots_and_a_null_is_apart():
    torch.manual_seed(0)
    embedding = NumberEmbedding(numbers=1, dim=1).requires_grad_(False)
    steps = embedding.steps.normal_().flatten().numpy()
    null, slope = embedding.line.normal_().flatten().numpy()
    places = np.array([-1, 0, 0.25, 7, 15.5, KNOTS - 1], np.float32)
    corners = np.append(0, steps.cumsum()) - steps.sum() / 2
    expected = np.interp(places, np.arange(-1, KNOTS), corners) - null * (places < 0)
    expected += slope * LINE_SCALE * (places - KNOTS // 2)
    found = embedding(torch.from_numpy(places)[:, None]).flatten()
    np.testing.assert_allclose(found, expected, atol=1e-5)
