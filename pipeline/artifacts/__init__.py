"""What mdctr stores: models, run folders and the registry."""
