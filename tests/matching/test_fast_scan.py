import faiss
import numpy as np
import pytest

from facespan.matching.ann.fast_scan import FastScanIndex, pack_codes, unpack_codes


@pytest.mark.parametrize("subquantizer_count", [44, 172])
def test_packed_codes_and_search_results_match_faiss_encoder(subquantizer_count):
    rng = np.random.default_rng(0)
    centroids = rng.standard_normal((16, 3), np.float32)
    codes = rng.integers(16, size=(96, subquantizer_count), dtype=np.uint8)
    vectors = centroids[codes].reshape(96, -1)
    reference = faiss.IndexPQFastScan(
        vectors.shape[1], subquantizer_count, 4, faiss.METRIC_INNER_PRODUCT
    )
    codebooks = np.tile(centroids.ravel(), subquantizer_count)
    faiss.copy_array_to_vector(codebooks, reference.pq.centroids)
    reference.is_trained = True
    reference.add(vectors)
    expected = faiss.rev_swig_ptr(reference.codes.get(), reference.codes.size())

    np.testing.assert_array_equal(pack_codes(codes), expected)
    np.testing.assert_array_equal(unpack_codes(expected, subquantizer_count), codes)

    index = FastScanIndex(centroids, subquantizer_count)
    index.resize_storage(96)
    index.get_packed_codes()[:] = pack_codes(codes)
    scores, indices = index.search_top_k(vectors[70], 5)
    assert indices[0] == 70
    np.testing.assert_array_equal(scores, reference.search(vectors[70:71], 5)[0][0])
