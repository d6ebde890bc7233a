"""Language models' evaluation logs into `Predictions`."""
