#pragma once
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

void add(Tensor& out, Tensor const& x, float by);
void count(Tensor const& x, std::optional<Tensor> const& extra, std::vector<Tensor> const& all);
Tensor add_into(Tensor x, Tensor out);
