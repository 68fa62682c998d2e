"""What may go live: the checks of a model, the gate, and the one way into the registry."""
