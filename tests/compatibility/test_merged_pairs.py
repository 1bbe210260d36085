"""A package that a release merged agrees on one major with one that is merged today."""

import pytest

from support.projects import cuwheel
from wheels.factory import install, make_inputs, merge, python


@pytest.mark.parametrize("old", ["app", "lib"])
def test_they_take_one_major(tmp_path, released, old):
    for name, headers in (("app", ["Requires-Dist: lib"]), ("lib", [])):
        folder = tmp_path / name
        files = {f"{name}/__init__.py": ""}
        inputs = make_inputs(folder, lambda _, files=files: files, name=name, headers=headers)
        if name == old:
            cuwheel("merge", *inputs, "-o", folder / "out", env=released)
        else:
            merge(folder, *inputs)
        site = install(next(folder.glob("out/*.whl")), tmp_path)

    report = "print(app.__cuda_major__, lib.__cuda_major__)"
    new = "lib" if old == "app" else "app"
    for decided in (old, new):
        variables = {f"{decided.upper()}_CUDA_MAJOR": 12}
        assert python(site, f"import {new}, {old}; {report}", **variables) == "12 12"

    variables = {f"{old.upper()}_CUDA_MAJOR": 13, f"{new.upper()}_CUDA_MAJOR": 12}
    code = f"try: import {old}, {new}\nexcept ImportError as error: print(error)"
    assert "must use one CUDA major" in python(site, code, **variables)
