"""Face detectors, one module for each kind."""
