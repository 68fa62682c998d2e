"""Nightly retraining: the window, day checks, warm start, gate and retention."""
