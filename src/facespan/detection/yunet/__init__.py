"""Coarse-to-fine face detection with YuNet.

`detector` searches the levels of a `pyramid` for `candidates`, and refines the uncertain ones in a
window at the scale that suits YuNet. `roll` corrects their landmarks and finds rotated faces.
`exhaustive` is the separate search for redaction. All of them run the network through `scanner`.
"""

from facespan.detection.yunet.detector import YuNetDetector

__all__ = ["YuNetDetector"]
