"""The methods by name."""

from calibrant.predictions import Predictions
from calibrant.recalibrate.ensemble import EnsembleTemperature
from calibrant.recalibrate.forms import in_one_column, in_two_columns
from calibrant.recalibrate.logistic import Beta, Platt
from calibrant.recalibrate.maps import Job, Map, Unchanged
from calibrant.recalibrate.stepwise import Histogram, Isotonic, ScalingBinning, VennAbers
from calibrant.recalibrate.structured import Matrix, Vector
from calibrant.recalibrate.temperature import Temperature

METHODS: dict[str, type[Map]] = {
    "none": Unchanged,
    "temperature": Temperature,
    "ensemble-temperature": EnsembleTemperature,
    "vector": Vector,
    "matrix": Matrix,
    "platt": Platt,
    "beta": Beta,
    "isotonic": Isotonic,
    "histogram": Histogram,
    "scaling-binning": ScalingBinning,
    "venn-abers": VennAbers,
}


def fit_map(method: str, predictions: Predictions, job: Job) -> Map:
    family = METHODS[method]
    return family.fit((in_two_columns if family.READS_MATRIX else in_one_column)(predictions), job)
