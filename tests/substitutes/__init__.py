"""Substitutes for the contents of FACESPAN_DATA, generated from the demo's ORL faces.

They have the layout of the real directory, so a test finds either kind at the same path.
"""
