from unittest import mock

import facespan
from facespan.embedding.classic_warping import ClassicWarper


def test_cache_searches_once_per_probe_and_preserves_the_results(datasets_directory, monkeypatch):
    options = {"enroll": "1.pgm", "probe": "2.pgm", "protocols": "open-set", "draws": 3}

    def run_evaluation():
        with mock.patch.object(
            ClassicWarper, "score_warps", autospec=True, side_effect=ClassicWarper.score_warps
        ) as score_warps:
            evaluation = facespan.evaluate(
                datasets_directory / "orl", "classic", cropped=True, **options
            )
        return evaluation.results["open-set"], score_warps.call_count

    result, call_count = run_evaluation()
    monkeypatch.setattr("facespan.evaluation.identification.cache_warp_scores", lambda model: model)
    expected, uncached_call_count = run_evaluation()
    assert result.as_dict() == expected.as_dict()
    assert (call_count, uncached_call_count) == (result.counts["probes"], 4 * call_count)
