"""The fixed partition of recorded scenes into a development split and a held-out split."""

import hashlib
import unicodedata
from typing import Final

DEVELOPMENT: Final = "development"
HELD_OUT: Final = "held-out"
HASH_BUCKET_COUNT: Final = 3  # one bucket is held out


def compute_split(scene_name: str) -> str:
    """Return the split of a scene. It depends on `scene_name` alone, so adding a scene moves no other scene."""
    digest = hashlib.sha256(unicodedata.normalize("NFC", scene_name).encode(errors="surrogateescape")).digest()
    return HELD_OUT if int.from_bytes(digest, "big") % HASH_BUCKET_COUNT == 0 else DEVELOPMENT
