"""The predictor.py contract: `load()` returns any object with `predict(image)`."""

from scanjudge.inference.loading import load_predictor
from scanjudge.inference.predictors import BatchedSlicePredictor, Predictor, PredictorError, ZeroPredictor

__all__ = ["BatchedSlicePredictor", "Predictor", "PredictorError", "ZeroPredictor", "load_predictor"]
