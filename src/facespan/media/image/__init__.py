"""Decoding and encoding of still images."""
