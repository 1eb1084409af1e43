"""The only code that depends on the memory layout of FAISS's `IndexPQFastScan`.

Galleries store coarse codes in this layout, so loading an index is a memory copy. The layout is
not part of FAISS's public API, which is why the dependency has an upper version bound.
`pack_codes` and `unpack_codes` work without FAISS.
"""

import numpy as np
from numpy.typing import NDArray

from facespan.array_types import FloatArray, IntArray

ByteArray = NDArray[np.uint8]

# FAISS interleaves groups of 32 vectors, with 16 bytes per subquantizer. Byte j holds the code of
# vector _LOW_NIBBLE_ROWS[j] in its low nibble and that of vector _HIGH_NIBBLE_ROWS[j] in its high.
_GROUP_SIZE = 32
_LOW_NIBBLE_ROWS = np.arange(16).reshape(2, 8).T.ravel()
_HIGH_NIBBLE_ROWS = _LOW_NIBBLE_ROWS + 16


def pack_codes(codes: ByteArray) -> ByteArray:
    """Flatten (n, m) 4-bit codes to the fast-scan layout. n is a multiple of 32 and m is even."""
    groups = codes.reshape(-1, _GROUP_SIZE, codes.shape[1])
    packed = groups[:, _LOW_NIBBLE_ROWS] | groups[:, _HIGH_NIBBLE_ROWS] << 4
    return packed.transpose(0, 2, 1).ravel().astype(np.uint8, copy=False)


def unpack_codes(packed: ByteArray, subquantizer_count: int) -> ByteArray:
    """Invert `pack_codes`, giving a new array of shape (n, `subquantizer_count`)."""
    pairs = packed.reshape(-1, subquantizer_count, 16).transpose(0, 2, 1)
    groups = np.empty((len(pairs), _GROUP_SIZE, subquantizer_count), np.uint8)
    groups[:, _LOW_NIBBLE_ROWS], groups[:, _HIGH_NIBBLE_ROWS] = pairs & 15, pairs >> 4
    return groups.reshape(-1, subquantizer_count)


class FastScanIndex:
    """An inner-product index whose packed codes are written in place. It requires FAISS.

    `centroids` is the float32 codebook of shape (16, k) that all subquantizers share. A query has
    ``subquantizer_count * k`` dimensions.
    """

    def __init__(self, centroids: FloatArray, subquantizer_count: int) -> None:
        import faiss  # optional, and slow to import

        self._bytes_per_vector = subquantizer_count // 2
        dimensions, metric = subquantizer_count * centroids.shape[1], faiss.METRIC_INNER_PRODUCT
        self._index = faiss.IndexPQFastScan(dimensions, subquantizer_count, 4, metric)
        codebooks = np.tile(centroids.ravel(), subquantizer_count)
        faiss.copy_array_to_vector(codebooks, self._index.pq.centroids)
        self._index.is_trained = True

    def resize_storage(self, vector_count: int) -> None:
        """Grow to a multiple of 32 vectors. Write the new codes in a new `get_packed_codes`."""
        self._index.codes.resize(vector_count * self._bytes_per_vector)
        self._index.ntotal = self._index.ntotal2 = vector_count  # type: ignore[attr-defined]

    def get_packed_codes(self) -> ByteArray:
        """Return a flat, writable view of the storage, in the layout of `pack_codes`."""
        import faiss

        codes = self._index.codes
        view: ByteArray = faiss.rev_swig_ptr(codes.get(), codes.size())
        return view

    def search_top_k(self, query: FloatArray, count: int) -> tuple[FloatArray, IntArray]:
        """Return the `count` highest approximate inner products, descending, and their indices."""
        [scores], [indices] = self._index.search(query[None], count)
        return scores, indices
