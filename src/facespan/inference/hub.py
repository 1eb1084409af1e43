"""The Hugging Face hub client, without telemetry and anonymous unless a repository is private."""

import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read once, at the first import
import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

_RETRY_STATUS_CODES = {429, 500, 502, 503, 504}
_PRIVATE_STATUS_CODES = {401, 403, 404}
_RETRY_DELAYS_SECONDS = 1, 2, 4, 8, 16
_MAX_RETRY_AFTER_SECONDS = 60


def find_cached_file(repo: str, file: str, revision: str) -> Path | None:
    """Return the path of `file` of `repo` at `revision` in the hub client's cache, or None."""
    path = huggingface_hub.try_to_load_from_cache(repo, file, revision=revision)
    return Path(path) if isinstance(path, str) else None


def download_file(
    repo: str, file: str, revision: str, target: Path, progress: Callable[[int, int], None] | None
) -> None:
    """Download one file to `target`, whose directory also receives the client's working files.

    `progress` receives increasing byte counts and the size. The type of an exception depends on
    the transport of the hub client.
    """
    # In case the application imported the client first.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True

    url = huggingface_hub.hf_hub_url(repo, file, revision=revision)
    token: bool | None = False
    try:
        size = _request_file_size(url, token)
    except HfHubHTTPError as error:
        if error.response.status_code not in _PRIVATE_STATUS_CODES:
            raise
        size = _request_file_size(url, token := None)  # None selects the user's token, if any
    reported_count = 0

    class ProgressAdapter(tqdm):
        """A silent progress bar that forwards the highest byte count to `progress`.

        Xet drives two bars, for the received and the written bytes, and a retry can rewind a bar.
        """

        def __init__(self, **options: Any):
            options |= {"file": io.StringIO(), "disable": False}
            super().__init__(**options)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            nonlocal reported_count
            self.n += n or 0
            if progress and size and (count := min(int(self.n), size)) > reported_count:
                progress(reported_count := count, size)

    downloaded_path = huggingface_hub.hf_hub_download(
        repo,
        file,
        revision=revision,
        token=token,
        force_download=True,  # otherwise the client reuses a corrupt file from its cache
        local_dir=target.parent / "download",
        tqdm_class=ProgressAdapter,
    )
    Path(downloaded_path).replace(target)


def _request_file_size(url: str, token: bool | None) -> int | None:
    """Request the metadata, retrying only HTTP errors: offline, a download would retry for 30 s."""
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            return huggingface_hub.get_hf_file_metadata(url, token=token).size
        except HfHubHTTPError as error:
            if error.response.status_code not in _RETRY_STATUS_CODES:
                raise
            retry_after = error.response.headers.get("Retry-After", "")
            requested_seconds = int(retry_after) if retry_after.isdecimal() else delay_seconds
            time.sleep(min(requested_seconds, _MAX_RETRY_AFTER_SECONDS))
    return huggingface_hub.get_hf_file_metadata(url, token=token).size
