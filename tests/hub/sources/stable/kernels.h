#pragma once
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

void add(Tensor& out, Tensor const& x, float by);
