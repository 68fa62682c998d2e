"""The model in torch: embedding lookup, the network above it, and its tasks."""
