"""The model above the embedding tables, the same in training and in prediction."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.features.encoded import Encoded
from pipeline.features.kinds import grouped
from pipeline.models.lookup import Lookup
from pipeline.models.spec import ModelSpec, TaskSpec
from pipeline.towers import build_tower


class Network(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        settings, dim = spec.settings, spec.settings.embedding_dim
        self.groups, self.tasks = grouped(spec.features), spec.tasks
        self.features = nn.ModuleDict(
            {one.kind: nn.ParameterDict(one.initial_parameters(dim)) for one in self.groups}
        )
        widths = {name: width for one in self.groups for name, width in one.widths(dim).items()}
        labels = [task.label for task in spec.tasks]
        self.tower = build_tower(
            settings.tower, widths, spec.domains, labels, settings.tower_settings()
        )
        self.prior: Tensor  # each task's logit of its rate, so that training starts from it
        self.register_buffer("prior", torch.zeros(len(labels)))

    def forward(self, batch: Mapping[str, Tensor], lookup: Lookup) -> Tensor:
        """[rows, tasks] logits. `batch` is encoded rows with their `domain`, and perhaps `real`."""
        domain = batch["domain"].long()
        with torch.autocast(domain.device.type, enabled=False):
            parts = (one.embed(batch, lookup, self.features[one.kind]) for one in self.groups)
            inputs = torch.cat([part for some in parts for part in some], dim=1)
        return chained(self.tower(inputs, domain, batch.get("real")) + self.prior, self.tasks)


def chained(logits: Tensor, tasks: Sequence[TaskSpec]) -> Tensor:
    """A task that is `given` another gets the logit of both: p = p_given × p_own (ESMM)."""
    if not any(task.given for task in tasks):
        return logits
    by_label: dict[str, Tensor] = {}
    for task, own in zip(tasks, logits.unbind(1), strict=True):
        if task.given:
            given = by_label[task.given]
            own = -torch.stack([-given, -own, -given - own]).logsumexp(0)
        by_label[task.label] = own
    return torch.stack([*by_label.values()], dim=1)


def summed_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, tasks: Sequence[TaskSpec]
) -> Tensor:
    """The weighted log loss of [rows, tasks] logits and labels. `weight` is [rows]."""
    losses = functional.binary_cross_entropy_with_logits(
        logits, labels.to(logits.dtype), weight[:, None], reduction="none"
    )
    weighted = (task.weight * loss for task, loss in zip(tasks, losses.sum(0), strict=True))
    return torch.stack([*weighted]).sum()


def as_tensors(rows: Encoded) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in rows.flat().items()}
