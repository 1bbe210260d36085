// As load_inline's cpp_sources: declarations of the functions to bind.
#include <ATen/core/Tensor.h>
void fill(at::Tensor& out, at::Scalar value);
