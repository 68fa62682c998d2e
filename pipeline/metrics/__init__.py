"""Loss, AUC and calibration, as plain functions and mergeable sums."""
