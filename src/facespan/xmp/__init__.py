"""Reading and writing of face regions in XMP metadata."""
