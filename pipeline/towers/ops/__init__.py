"""Hand-tuned operations that the towers' formulas are computed with."""
