"""The reader of C++ text, held against the real preprocessor."""

import random
import re
import subprocess
from pathlib import Path

import pytest

from cuwheel._scan import cpp, named_files
from cuwheel._scan.header_walk import texts_with_headers

# Each @ becomes a name of its own. Whether it is included is for the compiler to say.
PIECES = [
    '#include "@"',
    "  #  include <@>",
    '#include"@" // "',
    "#include <sub//@>",
    '/* first */ #include "@"',
    '/* two\nlines */ #include "@"',
    '# /**/ include /* " */ "@"',
    "#include /* two\nlines */ <@>",
    '#include \\\n"@"',
    "#inc\\\nlude <@>",
    '/*\n#include "@"\n*/',
    '/\\\n*\n#include "@"\n*\\\n/',
    '/*/\n#include "@"\n/*/',
    '// #include "@"',
    '// continued \\\n#include "@"',
    '// continued after a space \\ \n#include "@"',
    '// opens nothing /*\n#include "@"',
    'auto a = "/*";\n#include "@"\nauto b = "*/";',
    'auto a = "\\"/*";\n#include "@"',
    'auto a = "\\\\"; /*\n#include "@"\n*/',
    'auto a = "continued \\\n#include <@>";',
    'auto a = R"(\n#include "@"\n)";',
    'auto a = u8R"-*-( )"\n#include "@"\n)-*-";',
    'auto a = LR"x(/*)x";\n#include "@"',
    'auto a = PRIXPTR"(";\n#include "@"',
    'auto a = \'"\'; /*\n#include "@"\n*/',
    "auto a = '\\''; /*\n#include \"@\"\n*/",
    "auto a = '/*';\n#include \"@\"",
    "auto a = u8'a'; /*\n#include \"@\"\n*/",
    "case'a': /*\n#include \"@\"\n*/",
    "auto a = 1'000; /* '\n#include \"@\"\n*/",
    "auto a = 0xFF'FF + '\"'; /*\n#include \"@\"\n*/",
    '#if 0\nit isn\'t /* a comment\n#endif\n#include "@"',
    '#if 0\n#ifdef X\n#else\n#include "@"\n#endif\n#include "@"\n#else\n#include "@"\n#endif',
    '#if 0 // off\n#include "@"\n#elif 1\n#include "@"\n#endif',
    '#define TEXT \\\n  #include "@"\n#undef TEXT',
]


def random_text(generator: random.Random) -> str:
    parts = "\n".join(generator.choices(PIECES, k=12)).split("@")
    text = parts[0]
    for number, part in enumerate(parts[1:]):
        text += f"h{number}.h{part}"
    text = text.replace("\n", generator.choice(["\n", "\r\n"]))
    return generator.choice(["", "\ufeff"]) + text


def test_includes_are_those_that_the_preprocessor_follows(tmp_path: Path) -> None:
    generator = random.Random(20)
    texts = {f"s{number}.cpp": random_text(generator) for number in range(40)}
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    command = ["g++", "-std=c++17", "-w", "-ffreestanding", "-M", "-MG", *texts]
    rules = subprocess.check_output(command, cwd=tmp_path, text=True).replace("\\\n", "")

    for text, rule in zip(texts.values(), rules.splitlines(), strict=True):
        followed = re.findall(r"\S+\.h\b", rule)
        assert cpp.included_names(text) == followed, text
        assert set(cpp.possibly_included_names(text)) >= set(followed), text
        assert set(named_files.named_in_text(text, "s.cpp").included) >= set(followed), text


def test_bare_code_keeps_only_code() -> None:
    text = 'extern "C" int a = 0x02\'0a; // b\nf("c", \'d\', R"(e)"); /* g'
    assert cpp.bare_code(text).split() == [
        "extern",
        '"C"',
        "int",
        "a",
        "=",
        "0x02'0a;",
        "f(",
        ",",
        ",",
        "R",
        ");",
    ]


def test_unconditional_lines() -> None:
    code = (
        "#ifndef G\n#define G\na\n"
        "#ifdef ON\nb\n#else\nc\n#endif\n"
        "#if X\n#ifdef ON\nd\n#endif\n#endif\n"
        "e\n#endif"
    )
    assert cpp.unconditional_lines(code).split() == ["a", "e"]
    assert cpp.unconditional_lines(code, {"ON"}).split() == ["a", "b", "e"]


# With a pattern that starts again at each opening, one of these would take hours.
@pytest.mark.parametrize(
    "unit", ["/* ", 'R"(', '"\\', "'\\", "#include<", "#if A\n\n", " ", "\\ ", "a", ".", "1'"]
)
def test_huge_text_that_never_ends_is_read(unit: str) -> None:
    text = "#include <first.h>\n#define A " + unit * 100_000
    assert cpp.included_names(text)[0] == "first.h"
    assert cpp.possibly_included_names(text)[0] == "first.h"
    assert named_files.named_in_text(text, "a.h", defined=()).included[0] == "first.h"
    assert named_files.file_words(text)[0] == "first.h"


def test_walk_reads_each_header_once_and_the_nearest_first(tmp_path: Path) -> None:
    files = {
        "src/a.cu": '#include "b.h"\n#include <c.h>\n/* #include "unused.h" */\n#include <vector>',
        "src/b.h": '#include "../include/d.h"',
        "src/unused.h": "",
        "include/b.h": "hidden by the one beside the source",
        "include/c.h": '#include "d.h"',
        "include/d.h": '#include "c.h"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    texts = texts_with_headers([tmp_path / "src/a.cu"], [tmp_path / "include"])

    reached = ["src/a.cu", "src/b.h", "include/c.h", "include/d.h"]
    assert list(texts) == [tmp_path / name for name in reached]


def test_renaming_an_include_changes_no_other_byte() -> None:
    source = b'#include <a.h> // \xff a.h\r\n# include "a.h"\r\n#include <a.hpp>\r\n'
    renamed = b'#include <b.h> // \xff a.h\r\n# include "b.h"\r\n#include <a.hpp>\r\n'
    assert cpp.with_include_renamed(source, "a.h", "b.h") == renamed
