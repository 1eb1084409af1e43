"""Face regions in XMP: finding the sidecars, reading, checking against faces, and writing."""
