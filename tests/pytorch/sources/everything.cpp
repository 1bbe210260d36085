// As load_inline's cpp_sources: declarations of the functions to bind.
void fill(at::Tensor& out, at::Scalar value);
