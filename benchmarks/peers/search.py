"""Tries a few settings of a peer on one job, and repeats the best on validation rows.

Every trial is kept in a folder and is not run again, so the networks' can be made on a GPU.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

SEEDS = {"fuxictr": 3, "rechub": 3}  # the others vary little or not at all, and get one
GRIDS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "catboost": [
        ("gbdt", {}),
        ("gbdt", {"depth": 4, "max_ctr_complexity": 1, "learning_rate": 0.05}),
        ("gbdt", {"depth": 8, "max_ctr_complexity": 1, "learning_rate": 0.15}),
    ],
    "logistic": [("logistic", {"C": c}) for c in (0.003, 0.01, 0.03, 0.1, 0.3)],
    "lightgbm": [("gbdt", {}), ("regularised", {}), ("regularised", {"num_leaves": 8})],
    "fuxictr": [(model, {"prior": p}) for model in ("DNN", "DCNv2") for p in (1e2, 1e3, 1e4)],
    "rechub": [(model, {"prior": p}) for model in ("DCN", "DeepFM") for p in (1e1, 1e2, 1e3)],
}


def trial(peer: str, index: int, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    model, settings = GRIDS[peer][index]
    file = options.folder / f"{Path(options.job).stem}-{peer}-{index}-{seed}.json"
    scores = file.with_suffix(".npy")
    if not file.exists():
        command = [sys.executable, Path(__file__).parent / f"run_{peer}.py", options.job]
        command += ["--model", model, "--settings", json.dumps(settings), "--seed", str(seed)]
        command += ["--device", options.device, "--scores", scores]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        file.write_text(printed.splitlines()[-1])
    return json.loads(file.read_text()) | {"settings": settings, "scores": str(scores)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=GRIDS)
    parser.add_argument("job")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    peer = options.peer
    best = max(range(len(GRIDS[peer])), key=lambda i: trial(peer, i, 0, options)["valid_auc"])
    print(json.dumps([trial(peer, best, seed, options) for seed in range(SEEDS.get(peer, 1))]))


if __name__ == "__main__":
    main()
