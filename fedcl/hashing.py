"""Digests and seeds that are the same in every process and on every machine."""

import hashlib
import json


def digest(*parts: object) -> str:
    """SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    """A seed for one purpose, so that no draw depends on what ran before it."""
    return int(digest(*parts)[:15], 16)
