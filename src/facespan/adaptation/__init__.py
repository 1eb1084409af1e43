"""Selection and fitting of a scoring model by identity-disjoint cross-validation."""

from facespan.adaptation.method_fitting import METHODS
from facespan.adaptation.model_selection import select_scoring_model, validate_method
from facespan.adaptation.records import AdaptationResult, LabeledFaces

__all__ = ["METHODS", "AdaptationResult", "LabeledFaces", "select_scoring_model", "validate_method"]
