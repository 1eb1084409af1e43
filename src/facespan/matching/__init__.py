"""Template comparison scores, and decision thresholds that bound the false positive rate."""

from facespan.matching.matcher import MatchDecision, Matcher, validate_stranger_rate
from facespan.matching.scoring_model import ScoringModel

__all__ = ["MatchDecision", "Matcher", "ScoringModel", "validate_stranger_rate"]
