"""The keys of `[tool.cuwheel]` that a schema allows."""

import json


def settings_keys(checkout):
    """Each as a path, such as `("modules", "*", "sources")`."""
    schema = json.loads((checkout / "docs/settings.schema.json").read_text())
    return set(_keys(schema, schema.get("definitions", {})))


def _keys(table, definitions):
    if "$ref" in table:
        table = definitions[table["$ref"].rpartition("/")[2]]
    children = table.get("properties", {}) | table.get("patternProperties", {})
    if isinstance(table.get("additionalProperties"), dict):
        children["*"] = table["additionalProperties"]
    for name, child in children.items():
        yield (name,)
        yield from ((name, *rest) for rest in _keys(child, definitions))
