import numpy as np
import pytest

from facespan.methods.linalg import normalize_rows


@pytest.fixture
def make_templates():
    """Return a factory of (count, template_size, 64) embeddings, one template per identity."""

    def generate_templates(count, template_size=1, *, shared_offset=0.0, seed=0):
        rng = np.random.default_rng(seed)
        rows = (
            rng.normal(size=(count, 1, 64))
            + 0.6 * rng.normal(size=(count, template_size, 64))
            + shared_offset
        )
        return normalize_rows(rows).astype(np.float32)

    return generate_templates
