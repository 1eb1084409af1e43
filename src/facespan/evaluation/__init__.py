"""Evaluation of identification and verification on labeled datasets."""

from facespan.evaluation.results import (
    ErrorCase,
    Estimate,
    Evaluation,
    GroupResult,
    MeasuredCalibration,
    ProbeRanks,
    ProtocolResult,
)
from facespan.evaluation.runner import PROTOCOLS, evaluate

__all__ = [
    "PROTOCOLS",
    "ErrorCase",
    "Estimate",
    "Evaluation",
    "GroupResult",
    "MeasuredCalibration",
    "ProbeRanks",
    "ProtocolResult",
    "evaluate",
]
