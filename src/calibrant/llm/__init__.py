"""A language model's three kinds of confidence: token probability, verbalised, and agreement across samples."""

from calibrant.llm.answers import normalise_answer
from calibrant.llm.replies import Agreement, agreement, extract_answer, parse_confidence
from calibrant.llm.tokens import OptionProbabilities, answer_probability, option_probabilities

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
