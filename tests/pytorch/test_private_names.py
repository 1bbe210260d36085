"""The private names that cuwheel uses exist in the PyTorch releases that it supports."""

import ast
import re
from pathlib import Path

import pytest

from cuwheel._kernels.runtime import text_of
from cuwheel._release.package_index import extract, wheels_of
from cuwheel._settings.values import OLDEST_TORCH
from support.torch_sources import NEWEST_TORCH

C_STUB = "_C/__init__.pyi"
# Each name, and the file below torch/ that must hold it.
HOMES = {
    "_AutoDispatchBelowAutograd": C_STUB,
    "_C": "__init__.py",
    "_abstract_fn": "_library/custom_ops.py",
    "_backward_hooks": "nn/modules/module.py",
    "_backward_pre_hooks": "nn/modules/module.py",
    "_base": C_STUB,
    "_buffers": "nn/modules/module.py",
    "_current_level": "autograd/forward_ad.py",
    "_demangle": C_STUB,
    "_destroy": "library.py",
    "_dispatch_cache": "_ops.py",
    "_dispatch_get_all_op_names": C_STUB,
    "_dispatch_has_computed_kernel_for_dispatch_key": C_STUB,
    "_dynamo": "__init__.py",
    "_dynamo_marked_constant": "_dynamo/decorators.py",
    "_get_schema": C_STUB,
    "_increment_version": C_STUB,
    "_inference_mode_base": "_subclasses/functional_tensor.py",
    "_is_in_torch_dispatch_mode": "utils/_python_dispatch.py",
    "_is_tracing": C_STUB,
    "_isinstance": "_jit_internal.py",
    "_len_torch_dispatch_stack": C_STUB,
    "_library": "library.py",
    "_modules": "nn/modules/module.py",
    "_nn": "nn/functional.py",
    "_parameters": "nn/modules/module.py",
    "_python_dispatch": "_ops.py",
    "_pytree": "_ops.py",
    "_schema": "_ops.py",
    "_special": "special/__init__.py",
    "_subclasses": "_ops.py",
    # Public names in private modules.
    "FunctionalTensorMode": "_subclasses/functional_tensor.py",
    "find_torch_dispatch_rule": "_library/simple_registry.py",
    "graph_break": "_dynamo/decorators.py",
    "tree_leaves": "utils/_pytree.py",
}


def missing_from(package: Path) -> list[str]:
    missing = []
    for name, file in HOMES.items():
        if not re.search(rf"\b{name}\b", (package / file).read_text("utf-8")):
            missing.append(name)
    return missing


def test_the_table_has_each_private_name_of_the_file():
    words = set()
    for node in ast.walk(ast.parse(text_of("_torch_private.py"))):
        if isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.update(node.value.split("."))
    used = {word for word in words if re.fullmatch(r"_\w+", word)} - {"_Function"}
    assert used == {name for name in HOMES if name.startswith("_")}


def test_the_installed_release_has_them(torch):
    assert missing_from(Path(torch.__file__).parent) == []


@pytest.mark.slow
@pytest.mark.parametrize("release", [OLDEST_TORCH, NEWEST_TORCH], ids=["oldest", "newest"])
def test_a_supported_release_has_them(release, tmp_path):
    """Only these few files of the wheel are downloaded."""
    wheels = [each for each in wheels_of("torch", "x86_64") if each.version.release[:2] == release]
    files = "|".join(re.escape(file) for file in set(HOMES.values()))
    extract(wheels[0], f"^torch/(?:{files})$", tmp_path / "wheel")
    assert missing_from(tmp_path / "wheel/torch") == []
