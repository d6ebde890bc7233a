"""Whether a model is calibrated: the report, how it is built, and how it is shown."""
