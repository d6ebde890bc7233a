"""The one door for input: `Predictions`, the `Design` of their rows, and the `Schema` that columns are read by."""
