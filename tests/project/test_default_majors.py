"""A release is for CUDA only if the project shows a sign of it."""

import tarfile

import pytest

from cuwheel._release.majors import default_cuda
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.model import CPU
from support.in_process import as_the_build_sees
from support.projects import plain_module


@pytest.mark.parametrize(
    ("name", "text", "majors"),
    [
        ("a.h", "#include <cuda_runtime.h>", [12, 13]),
        ("a.h", "#ifdef GPU\r\n#include \\\r\n<cublas_v2.h>\r\n#endif", [12, 13]),
        ("a.pxd", 'cdef extern from "cuda.h":\n    pass', [12, 13]),
        ("a.h", "/*\n#include <cuda_runtime.h>\n*/", [CPU]),
        ("a.pxd", '# cdef extern from "cuda.h":', [CPU]),
    ],
)
def test_an_include_is_a_sign_unless_it_is_in_a_comment(project, tmp_path, name, text, majors):
    project.write({"_m.cpp": plain_module(), name: text})
    with tarfile.open(tmp_path / "sdist.tar", "w") as sdist:
        sdist.add(project.root, "pkg-1.0")
    chosen = default_cuda(as_the_build_sees(project, Configuration()), tmp_path / "sdist.tar")
    assert [request.major for request in chosen] == majors
