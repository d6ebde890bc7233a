"""A language model's three kinds of confidence: token probability, verbalised, and agreement across samples."""

from calibrant.llm.answers import Agreement, agreement, extract_answer, normalise_answer
from calibrant.llm.tokens import OptionProbabilities, answer_probability, option_probabilities
from calibrant.llm.verbalised import parse_confidence

__all__ = [
    "Agreement",
    "OptionProbabilities",
    "agreement",
    "answer_probability",
    "extract_answer",
    "normalise_answer",
    "option_probabilities",
    "parse_confidence",
]
