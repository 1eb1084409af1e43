"""Input size limits. All exceed the output of real cameras."""

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 2**30
MAX_PAGES = 10_000
MAX_FACES = 2_000
MAX_XMP_BYTES = 32 * 2**20

DECODER_BYTES = 256 * 2**20
"""With less available memory, a decoder's failure on a picture of unknown size proves no damage."""
