"""The validated input, and its errors."""

from calibrant.predictions.errors import InputError
from calibrant.predictions.pairs import Pairs
from calibrant.predictions.predictions import Inputs, Predictions, View, as_predictions
from calibrant.predictions.scores import Kind

__all__ = ["InputError", "Inputs", "Kind", "Pairs", "Predictions", "View", "as_predictions"]
