#pragma once

inline at::Tensor make_zeros(at::IntArrayRef shape, at::Device device) {
    return at::zeros(shape, at::TensorOptions().dtype(at::kInt).device(device));
}
