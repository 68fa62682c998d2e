"""What the figures allow a page to claim."""

from dataclasses import dataclass
from math import log
from typing import Any

from pipeline.towers import catalog

BEYOND_NOISE = 3  # standard errors, as in discovery
SIGNIFICANCE = 0.05  # of every paired test that a verdict rests on

METHODS = {
    "none": "no domains",
    "column": "a single column",
    "transfer": "the transfer metric",
    "mmc": "the MMC metric",
    "random": "chance",
}
POOLED = "No domains"
MARKS = {"MAMD": "♯", "1-Best": "‡", "Random": "*", POOLED: "†"}  # of the paper's baselines
PARTITIONS = {"none": "No domains", "column": "Given column", "1-best": "1-Best", "mmc": "MMC"}
TOWERS = {name: spec.title for name, spec in catalog.TOWERS.items()}
IGNORE_DOMAINS = catalog.TOWERS.keys() - catalog.DOMAIN_TOWERS


@dataclass(frozen=True)
class Claim:
    tone: str  # good, bad or plain
    headline: str
    evidence: str


def chosen_candidate(domains: dict[str, Any]) -> dict[str, Any] | None:
    """The cross-validated score of the partition in use, if it has one."""
    importance = domains["importance"]
    column = max(importance, key=importance.get, default=None)
    wanted = domains["method"], domains["count"], column
    for one in domains["candidates"]:
        if (one["method"], one["count"], one.get("column", column)) == wanted:
            return one
    return None


def whether_domains_helped(domains: dict[str, Any]) -> Claim:
    tried = [one for one in domains["candidates"] if one["method"] != "none"]
    if domains["count"] == 1:
        if not tried:
            return Claim("plain", "Not measured", "No partition was cross-validated in this run.")
        best = max(tried, key=lambda one: one["gain"])
        evidence = f"The best candidate {_effect(best)} It was not chosen."
        return Claim("plain", "None was worth it", evidence)
    if (chosen := chosen_candidate(domains)) is None:
        return Claim("plain", "Not measured", "This partition was not cross-validated in this run.")
    evidence = f"These domains {_effect(chosen)}"
    if abs(chosen["gain"]) <= BEYOND_NOISE * chosen["error"]:
        return Claim("plain", "Not beyond noise", evidence)
    if chosen["gain"] > 0:
        return Claim("good", "Yes, in a linear model", evidence)
    return Claim("bad", "They hurt a linear model", evidence)


def _effect(candidate: dict[str, Any]) -> str:
    gain, error = candidate["gain"], candidate["error"]
    return (
        f"{'cut' if gain > 0 else 'raised'} a linear model’s cross-validated log loss by "
        f"{abs(gain):.2%} (standard error {error:.2%}), against one domain."
    )


def saving_over_constant(scores: dict[str, Any]) -> float | None:
    """The share of log loss saved against giving every row the split's own click rate."""
    rate = scores["click_rate"]
    if scores["logloss"] is None or not rate or rate == 1:
        return None
    return 1 + scores["logloss"] / (rate * log(rate) + (1 - rate) * log(1 - rate))


def tone_of_cell(cell: dict[str, Any]) -> str:
    """A comparison's cell is coloured only where its paired test is significant."""
    if cell["p_value"] is None or cell["p_value"] >= SIGNIFICANCE or not cell["gain"]:
        return "plain"
    return "good" if cell["gain"] > 0 else "bad"
