"""Small PyTorch extensions. Each includes little, since headers are most of the wait."""

from cuwheel._settings.values import TorchRelease
from support.projects import plain_module

NEWEST_TORCH = TorchRelease(2, 16)
"""The newest that cuwheel is tested with. Later ones are not refused."""

LIGHT_MODULE = "#include <c10/macros/Macros.h>\n" + plain_module()

REGISTERED = """\
#include <ATen/core/Tensor.h>
#include <torch/library.h>
int value();
static at::Tensor times(const at::Tensor& x) { return x.mul(value()); }
TORCH_LIBRARY(pkg, m) { m.def("times", times); }
"""

PYBIND11 = """\
#include <torch/csrc/utils/pybind.h>
#include <torch/version.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("twice", [](const at::Tensor& x) { return x.add(x); });
  m.attr("minor") = TORCH_VERSION_MINOR;
}
"""

FUNCTIONS = """\
#include <ATen/core/Tensor.h>
at::Tensor shifted(const at::Tensor& x, double by) {
  TORCH_CHECK_VALUE(by >= 0, "by is negative");
  return x.add(by);
}
"""

STABLE = """\
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>
static int64_t size(const torch::stable::Tensor& x) { return x.numel(); }
STABLE_TORCH_LIBRARY(stable_pkg, m) { m.def("size(Tensor x) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(stable_pkg, CPU, m) { m.impl("size", TORCH_BOX(&size)); }
"""

CALLS_CUDA = """\
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>
static int64_t processors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }
TORCH_LIBRARY(gpu_pkg, m) { m.def("processors", processors); }
"""


def claimed_torch(folder, version, cuda, include_dir=None, **facts):
    """A folder for PYTHONPATH in which `torch` says that it is this version, and no more."""
    (package := folder / f"torch-{version}" / "torch").mkdir(parents=True)
    (package / "__init__.py").write_text(
        "from . import version\nfrom .version import __version__\n"
    )
    lines = [f"__version__ = {version!r}", f"cuda: str = {cuda!r}"]
    lines += (f"{name} = {value!r}" for name, value in facts.items())
    (package / "version.py").write_text("\n".join(lines) + "\n")
    if include_dir:
        (package / "include").symlink_to(include_dir)
    return package.parent
