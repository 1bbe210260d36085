"""The keys of `[tool.cuwheel]` that a schema allows."""

import json


def settings_keys(checkout):
    """Each as a path, such as `("modules", "*", "sources")`."""
    return set(_keys(json.loads((checkout / "docs/settings.schema.json").read_text())))


def _keys(table):
    children = table.get("properties", {}) | table.get("patternProperties", {})
    if isinstance(table.get("additionalProperties"), dict):
        children["*"] = table["additionalProperties"]
    for name, child in children.items():
        yield (name,)
        yield from ((name, *rest) for rest in _keys(child))
