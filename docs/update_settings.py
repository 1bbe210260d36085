"""Rewrite the table in settings.md, and settings.schema.json, from the settings model."""

import json
import re
from pathlib import Path

from cuwheel._core.settings import reference

if __name__ == "__main__":
    page = Path(__file__).with_name("settings.md")
    table = reference.markdown_table() + "\n"
    page.write_text(re.sub(r"\| Key \|.*\n(?:\|.*\n)*", lambda _: table, page.read_text()))
    schema = json.dumps(reference.json_schema(), indent=2) + "\n"
    page.with_name("settings.schema.json").write_text(schema)
