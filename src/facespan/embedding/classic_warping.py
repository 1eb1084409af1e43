"""Shifts and scales a classic embedding, whose two parts are spatial grids, without its image."""

import numpy as np

from facespan.array_types import FloatArray

_SHIFTS = np.array([0, -2, 2, -4, 4])  # in pixels of the aligned face
_SCALES = np.array([1, 0.95, 1.05, 0.9, 1.1])
_GRID_SHAPE = len(_SCALES), len(_SHIFTS), len(_SHIFTS)
_PENALTY = 0.02  # in cosine, for the largest step along one axis


class ClassicWarper:
    """The `EmbeddingWarper` for every combination of scale, vertical and horizontal shift.

    `cell_shape` is the histogram grid before its two halves are summed.
    """

    def __init__(
        self, face_shape: tuple[int, int], ast_side: int, cell_shape: tuple[int, int]
    ) -> None:
        self._ast_side = ast_side
        row_shifts, column_shifts = (_SHIFTS / length for length in face_shape)
        self._ast_rows = _build_resamplers(ast_side, row_shifts)[:, :, None]
        self._ast_columns = _build_resamplers(ast_side, column_shifts)[:, None].mT.copy()
        self._cell_rows = _build_resamplers(cell_shape[0], row_shifts)[:, :, None]
        # The sum of the mirrored halves cannot be shifted horizontally, only scaled.
        half = cell_shape[1] // 2
        columns = _build_resamplers(cell_shape[1], np.zeros(1))[:, :, None, :half]
        self._cell_columns = (columns[..., :half] + columns[..., : half - 1 : -1]).mT.copy()
        steps = np.meshgrid((_SCALES - 1) / 0.1, _SHIFTS / 4, _SHIFTS / 4, indexing="ij")
        self.penalties: FloatArray = _PENALTY * np.linalg.norm(steps, axis=0).ravel()

    def score_warps(self, embedding: FloatArray, references: FloatArray) -> FloatArray:
        """Compute the cosine of each warp with each reference. See `EmbeddingWarper`."""
        [ast], [cells] = self._split_parts(embedding[None])
        ast_references, cell_references = np.split(references, [ast.size], axis=1)
        warped_ast = self._ast_rows @ ast @ self._ast_columns
        scores = _correlate_grids(warped_ast, ast_references) * np.linalg.norm(ast)
        warped_cells = self._cell_rows @ (cells @ self._cell_columns)
        cell_scores = _correlate_grids(warped_cells, cell_references) * np.linalg.norm(cells)
        return np.asarray(scores + cell_scores.repeat(len(_SHIFTS), axis=0))

    def apply_warp(self, embeddings: FloatArray, index: int) -> FloatArray:
        """Resample both parts, preserving the norm of each. See `EmbeddingWarper`."""
        scale, row_shift, column_shift = np.unravel_index(index, _GRID_SHAPE)
        ast, cells = self._split_parts(embeddings)
        warped_ast = (
            self._ast_rows[scale, row_shift] @ ast @ self._ast_columns[scale, 0, column_shift]
        )
        warped_cells = self._cell_rows[scale, row_shift] @ cells @ self._cell_columns[scale]
        return np.hstack([_restore_norms(warped_ast, ast), _restore_norms(warped_cells, cells)])

    def _split_parts(self, embeddings: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return AST images (n, side, side) and histograms (n, bins, rows, columns)."""
        count, side = len(embeddings), self._ast_side
        ast, cells = np.split(embeddings.astype(np.float32, copy=False), [side**2], axis=1)
        cell_shape = self._cell_rows.shape[-1], self._cell_columns.shape[-1]
        return ast.reshape(count, side, side), cells.reshape(count, -1, *cell_shape)


def _build_resamplers(length: int, shifts: FloatArray) -> FloatArray:
    """Build Lanczos matrices of shape (scales, shifts, length, length). Shifts are fractions."""
    offsets = np.arange(length) - (length - 1) / 2
    sources = offsets * _SCALES[:, None, None] + shifts[:, None] * length
    distances = sources[..., None] - offsets
    weights: FloatArray = np.sinc(distances) * np.sinc(distances / 3) * (np.abs(distances) < 3)
    return weights.astype(np.float32)


def _correlate_grids(grids: FloatArray, references: FloatArray) -> FloatArray:
    """Compute the dot products of flattened grids, at unit norm, with the rows of `references`."""
    rows = grids.reshape(-1, references.shape[1])
    return np.asarray(rows @ references.T / _compute_norms(rows))


def _restore_norms(grids: FloatArray, originals: FloatArray) -> FloatArray:
    """Flatten each grid to a row, with the norm of its original."""
    rows, norms = grids.reshape(len(grids), -1), _compute_norms(originals.reshape(len(grids), -1))
    return np.asarray(rows * (norms / _compute_norms(rows)))


def _compute_norms(rows: FloatArray) -> FloatArray:
    """Compute a column of row norms, bounded away from 0."""
    return np.asarray(np.sqrt(np.maximum(np.vecdot(rows, rows), 1e-12))[:, None])
