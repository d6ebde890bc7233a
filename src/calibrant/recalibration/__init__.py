"""Fitted maps from a model's scores to probabilities that can be believed."""
