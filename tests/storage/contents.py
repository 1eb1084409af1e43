"""Generators of synthetic embeddings, and readers of a gallery's stored data."""

from contextlib import closing
from pathlib import Path

import numpy as np

from facespan.matching import ScoringModel
from facespan.matching.calibration import Calibration
from facespan.matching.serialization import serialize_scoring_model
from facespan.methods.linalg import LinearMap, normalize_rows
from facespan.storage.connection import connect_database
from facespan.storage.schema import TABLE_NAMES


def generate_embeddings(count, seed=0, dimensions=128):
    return normalize_rows(
        np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)
    )


def generate_mated_embeddings(embeddings, cosine=0.8, seed=99):
    """Return mated embeddings whose similarity to `embeddings` is about `cosine`."""
    return normalize_rows(
        cosine * embeddings
        + np.sqrt(1 - cosine**2) * generate_embeddings(len(embeddings), seed, embeddings.shape[1])
    )


def generate_names(count, prefix="p"):
    return [f"{prefix}{index}" for index in range(count)]


def add_scoring_model(gallery, training_names=(), output_dimensions=96, subspace_weight=0.0):
    """Store a synthetic scoring model without running model selection."""
    transform = LinearMap(
        np.zeros(128, np.float32),
        np.linalg.qr(generate_embeddings(128, 5))[0][:, :output_dimensions],
    )
    scoring_model = ScoringModel("lda", Calibration(0.0, 0.36), subspace_weight, transform)
    gallery._store.scoring_models.push_model(
        "lda", serialize_scoring_model(scoring_model), training_names
    )


def read_tables(location):
    """Return the sorted embeddings of every table, keyed by table name."""
    with closing(connect_database(location, create=False)) as database:
        return {
            table: sorted(database.execute(f"SELECT * FROM {table}"), key=repr)
            for table in TABLE_NAMES
        }


def read_stored_bytes(location):
    """Concatenate all files beside an SQLite gallery, or all values in a PostgreSQL gallery."""
    if isinstance(location, Path):
        return b"".join(file.read_bytes() for file in location.parent.iterdir() if file.is_file())
    values = (value for table in read_tables(location).values() for row in table for value in row)
    return b"".join(value if isinstance(value, bytes) else str(value).encode() for value in values)
