"""Whether domains help: the partitioning paper's study, and the comparison of towers."""
