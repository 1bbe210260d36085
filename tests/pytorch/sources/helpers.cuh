#pragma once

inline at::Tensor make_zeros(at::IntArrayRef shape, at::Device device) {
    return torch::zeros(shape, torch::TensorOptions().dtype(torch::kInt32).device(device));
}
