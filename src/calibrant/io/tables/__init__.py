"""Tables into `Predictions`: their formats, their columns and their cells."""
