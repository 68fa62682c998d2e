"""The partitioning paper's metric."""
