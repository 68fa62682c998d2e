"""Makes a night's model, and puts it through the gate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline import stages
from pipeline.artifacts.lineage import changes, signature
from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import RunFolder
from pipeline.config.job import Job
from pipeline.data.convert.canonical import canonical_schema
from pipeline.data.inputs import Inputs
from pipeline.data.splits import Splits
from pipeline.domains.discover import Discovery, describe, is_better
from pipeline.features.vocabulary import reassigned_slots
from pipeline.publishing import gate, rules
from pipeline.publishing.against import judge_against
from pipeline.retraining.plan import match_domains, retention
from pipeline.stages import Profiled
from pipeline.storage import Location
from pipeline.training.launch import Workers
from pipeline.training.spec import WarmStart


@dataclass(frozen=True)
class Challenger:
    run: RunFolder
    job: Job
    inputs: Inputs
    live: ModelFiles | None
    is_warm: bool
    damaged: Location | None  # the live run, if its model cannot score

    def make(self, splits: Splits, workers: Workers, night: dict[str, Any]) -> None:
        run, job, parent = self.run, self.job, self.live if self.is_warm else None
        earlier = parent.encoder() if parent else None
        generation = parent.lineage["generation"] + 1 if parent else 0
        logs = stages.profile_logs(run, job, self.inputs.roles, splits, earlier, generation)
        domains = stages.partition_logs(run, lambda: self._stable_domains(logs))
        logs = stages.count_logs(run, job, logs, earlier, retention(job.retrain))
        warm = self._warm_start(parent, logs, domains) if parent else None
        fitted = stages.train_model(run, job, logs, domains.partition, workers, warm)
        workers.release()
        metrics = stages.evaluate_model(run, logs, fitted.model, ("valid", "holdout"))
        verdict = run.once("gate", lambda: self._judge(logs, fitted.model, metrics), _gate_outcome)
        stages.write_results(
            run, job, self.inputs, logs, domains, fitted, metrics, night=night, gate=verdict
        )

    def _stable_domains(self, logs: Profiled) -> Discovery:
        """The live partition, unless a new one is measurably better; then under the live ids."""
        found = stages.find_domains(logs, self.job)
        sample, roles = logs.profile.sample, logs.roles
        if self.live is None or not self._can_apply_live_partition(logs):
            return found
        old, seed = self.live.partition, self.job.train.seed
        same_aim = "domains" not in changes(self.live.lineage, signature(self.job, roles))
        rows = found.partition.assign(sample), old.assign(sample)
        if same_aim and not (
            found.partition.count > 1
            and is_better(found.partition, old, sample, roles.features, roles.metadata, seed)
        ):
            kept, notes = old, found.notes if np.array_equal(*rows) else ()
        else:
            kept = match_domains(found.partition, rows[0], old.count, rows[1])
            notes = (*found.notes, "The domains are new; those that carry on have kept their ids.")
        described = describe(kept, sample, roles.metadata)
        return replace(described, candidates=found.candidates, notes=notes)

    def _can_apply_live_partition(self, logs: Profiled) -> bool:
        assert self.live
        needed = canonical_schema(self.live.partition.columns)
        has_domains = bool(logs.roles.metadata.all)
        return has_domains and set(needed) <= set(logs.profile.sample.schema)

    def _warm_start(self, parent: ModelFiles, logs: Profiled, domains: Discovery) -> WarmStart:
        old, new = (
            parent.encoder().vocabularies.by_table,
            logs.profile.encoder.vocabularies.by_table,
        )
        tables = parent.spec.tables
        reassigned = {one.key: reassigned_slots(old[one.name], new[one.name]) for one in tables}
        new_domains = set(domains.partition.domains.tolist()) - set(
            parent.partition.domains.tolist()
        )
        return WarmStart(
            parent.folder, reassigned, sorted(new_domains), retention(self.job.retrain)
        )

    def _judge(self, logs: Profiled, model: ModelFiles, metrics: dict[str, Any]) -> dict[str, Any]:
        """The gate's verdict, the `holds` that leave it to an operator, and the paired change."""
        live, failures = self.live, rules.at_chance(metrics)
        if live is None:
            holds = rules.against_records(model, metrics, self.damaged) if self.damaged else []
            return gate.verdict(0, [], failures) | {"holds": holds}
        parts = [part for part, _ in logs.slices("holdout")]
        verdict = judge_against(live, model, self.inputs.logs["train"], parts, logs.roles.reader)
        against = gate.paired_change(live.folder.parent.name, verdict["checks"], verdict["rows"])
        holds = rules.new_columns(model, live) + rules.new_label(model, live)
        own = rules.own_metrics(live.folder.parent)
        if own is None or not rules.at_chance(own):  # any sound model is far ahead of a useless one
            holds += rules.implausible_gain(
                against, rules.held_out_scores(own)["auc"] if own else 0
            )
        reasons = failures + verdict["reasons"]
        return verdict | {
            "passed": not reasons,
            "reasons": reasons,
            "holds": holds,
            "against": against,
        }


def _gate_outcome(verdict: dict[str, Any]) -> str:
    if not verdict["passed"]:
        return "failed"
    checks = len(verdict["checks"])
    return f"passed {checks} tests on {verdict['rows']:,} rows" if checks else "better than chance"
