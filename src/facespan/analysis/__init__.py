"""Single-image analysis: detection, embedding and quality assessment."""
