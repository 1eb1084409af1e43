"""Decoding and encoding of video files and live streams."""
