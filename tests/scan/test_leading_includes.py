"""The includes that may be precompiled, since nothing stands before them."""

import pytest

from cuwheel._scan.leading_includes import leading_includes

TORCH = "#include <torch/extension.h>\n"
HEADERS = {
    "only_includes.h": f"// A licence.\n#pragma once\n#include <vector>\n{TORCH}",
    "include/guarded.h": f"#ifndef GUARDED_H\n#define GUARDED_H\n{TORCH}int x;\n#endif\n",
    "defines.h": f"#define NDEBUG\n{TORCH}",
    "switch.h": f"#ifndef _USE_MATH_DEFINES\n#define _USE_MATH_DEFINES\n#endif\n{TORCH}",
    "circle.h": '#include "circle.h"\n',
    "include/c10/own.h": "int own;",
}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            f"\ufeff/* c */\r\n{TORCH}int x;\n#include <set>",
            "torch/extension.h",
        ),
        (f"#ifdef ON\n#include <Python.h>\n#endif\n{TORCH}", "Python.h torch/extension.h"),
        ('#include "only_includes.h"\n#include "map"', "vector torch/extension.h map"),
        ("#include <guarded.h>\n#include <map>", "torch/extension.h"),
        (f"#ifdef OFF\n{TORCH}#endif", ""),
        (f"#ifdef ON\n#include <map>\n#else\n{TORCH}#endif", "map"),
        (f"#ifndef ON\n#define ON\n{TORCH}#endif", ""),
        (f"#ifndef SIZE\n#define SIZE 4\n#endif\n{TORCH}", ""),
        (f"#define TORCH_ASSERT_NO_OPERATORS\n{TORCH}", ""),
        (f"#pragma pack(1)\n{TORCH}", ""),
        (f'#include "defines.h"\n{TORCH}', ""),
        ('#include "switch.h"', ""),
        (f'#include "circle.h"\n{TORCH}', ""),
        (f"#include <unknown.h>\n{TORCH}", ""),
        (f"#include <c10/own.h>\n{TORCH}", ""),
    ],
)
def test_only_what_nothing_can_affect_is_listed(tmp_path, source, expected):
    for name, text in {**HEADERS, "a.cpp": source}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    names = leading_includes(tmp_path / "a.cpp", [tmp_path / "include"], ["ON"])
    assert names == expected.split()
