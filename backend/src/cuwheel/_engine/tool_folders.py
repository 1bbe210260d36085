"""Keep the place of a release's tools out of the cache, so that its entries serve in any home."""

import json
import os
from collections.abc import Sequence
from typing import Any


class ToolFolders:
    """Folders of tools whose results are the same wherever they lie. Keys hold a name for each."""

    def __init__(self, folders: Sequence[str] = ()) -> None:
        # No command has the character \x7f, so a name cannot be mistaken for other text.
        self._names = {folder: f"\x7ftools{index}" for index, folder in enumerate(folders)}
        self._real = {os.path.realpath(folder): folder for folder in folders}

    def named(self, text: str) -> str:
        """Replace each folder in a text with its name."""
        for folder, name in self._names.items():
            text = text.replace(f"{folder}/", f"{name}/")
        return text

    def as_given(self, real_path: str) -> str:
        """Spell a real path as the folders were given, which may be through a link."""
        for real, folder in self._real.items():
            if real_path.startswith(f"{real}/"):
                return folder + real_path.removeprefix(real)
        return real_path

    def to_json(self, facts: object) -> str:
        """Write facts with the folders' names in place of their paths."""
        text = json.dumps(facts)
        for folder, name in self._names.items():
            text = text.replace(_as_in_json(f"{folder}/"), _as_in_json(f"{name}/"))
        return text

    def from_json(self, text: str) -> Any:
        """Read such facts, with this machine's folders in them."""
        for folder, name in self._names.items():
            text = text.replace(_as_in_json(f"{name}/"), _as_in_json(f"{folder}/"))
        return json.loads(text)


def _as_in_json(text: str) -> str:
    """Return a text with JSON's escapes, and without its quotes."""
    return json.dumps(text)[1:-1]
