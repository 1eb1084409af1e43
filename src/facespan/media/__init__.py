"""Decoding of files, streams and arrays to upright RGB pixels, and video encoding."""
