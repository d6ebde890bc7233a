"""Where and when a model is miscalibrated."""
