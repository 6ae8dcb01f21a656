"""Hidden Markov models."""

from .inference import backward, expected_counts, forward, log_likelihood, smooth, viterbi
from .steps import Conditioned, condition, predict
from .trellis import Counts, Decoded, ImpossibleSequence

__all__ = [
    "Conditioned",
    "Counts",
    "Decoded",
    "ImpossibleSequence",
    "backward",
    "condition",
    "expected_counts",
    "forward",
    "log_likelihood",
    "predict",
    "smooth",
    "viterbi",
]
