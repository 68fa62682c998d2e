"""Training on Ray Train workers that hold TorchRec shards."""
