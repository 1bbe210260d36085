"""Files' digests, kept between builds. Hashing nvcc's programs and the headers takes 0.2 s.

A file's signature includes its change time, which unlike the modification time nobody can set.
"""

import json
from itertools import islice

from cuwheel._engine.store import Store

_NAME = "digests"
_KEPT = 8000


class KnownDigests:
    """Digests by a file's signature: its inode, size and times."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._earlier: dict[str, str] = json.loads(bytes(store.read(_NAME) or b"{}"))
        self._used: dict[str, str] = {}

    def get(self, signature: str) -> str | None:
        """Return the digest that an earlier build found, or another plan of this one."""
        digest = self._used.get(signature) or self._earlier.get(signature)
        if digest:
            self._used[signature] = digest
        return digest

    def add(self, signature: str, digest: str) -> None:
        """Note a digest for later builds."""
        self._used[signature] = digest

    def save(self) -> None:
        """Store the digests, if any is new.

        Of several builds at once the last wins, and the others' files are hashed again.
        """
        used = dict(self._used)
        if used.keys() - self._earlier.keys():
            newest_first = used | self._earlier
            self._earlier = dict(islice(newest_first.items(), max(_KEPT, len(used))))
            self._store.write(_NAME, json.dumps(self._earlier).encode())
        self._store.mark_used(_NAME)
