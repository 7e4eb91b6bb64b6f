"""What Google's client for GCS keeps private."""

from typing import Any


def without_bucket_lookups(client: Any) -> Any:
    """Stop a client from looking buckets up.

    For its traces, a newer client fetches each bucket's metadata on a thread, which few roles may read.
    """
    client._bucket_metadata_cache = None
    return client
