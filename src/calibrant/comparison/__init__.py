"""Which model is better, whether one may be released, and the table for a paper."""
