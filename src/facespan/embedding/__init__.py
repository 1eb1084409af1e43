"""Face embedders, one module for each kind."""
