namespace cw {
namespace {

using Tensors = std::vector<at::Tensor>;

// A result of the shape that `inputs` broadcast to, in the memory order of the first that fills it.
at::Tensor new_result(const at::Tensor& like, at::ScalarType dtype, const Tensors& inputs) {
    cw_shape shape = {};
    for (const at::Tensor& input : inputs) {
        TORCH_CHECK_VALUE(input.dim() <= CW_MAX_NDIM, "a tensor has over ", CW_MAX_NDIM, " axes");
        TORCH_CHECK_VALUE(!input.numel() || input.storage().nbytes(),
                          "a tensor has elements but no memory of its own");
        const cw_shape before = shape;
        TORCH_CHECK_VALUE(cw_broadcast(&shape, input.dim(), input.sizes().data()), "the shape ",
                          input.sizes(), " does not broadcast with ",
                          at::IntArrayRef(before.extents, before.ndim));
    }
    const at::IntArrayRef sizes(shape.extents, shape.ndim);
    const at::TensorOptions options = like.options().dtype(dtype);
    for (const at::Tensor& input : inputs) {
        cw_operand view;
        int64_t strides[CW_MAX_NDIM];
        cw_view(&view, &shape, nullptr, 0, input.dim(), input.sizes().data(),
                input.strides().data());
        if (cw_strides_like(&shape, &view, strides)) {
            return at::empty_strided(sizes, at::IntArrayRef(strides, shape.ndim), options);
        }
    }
    return at::empty(sizes, options);
}

struct Result {
    at::Tensor tensor;
    uint64_t inputs;  // a bit for each of the kernel's inputs that it is computed from
};

int launch_blocks(const cw_sweep* sweep, unsigned blocks) {
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    return cudaLaunchKernel(sweep->kernel, blocks, CW_BLOCK, sweep->parameters, 0, stream);
}

// One launch for each shape among the results.
void launch(void* kernel, int lanes, Tensors arrays, const std::vector<Result>& results,
            const std::vector<void*>& numbers) {
    const int input_count = arrays.size(), count = input_count + results.size();
    for (const Result& result : results) arrays.push_back(result.tensor);
    std::vector<cw_operand> operands(count);
    std::vector<void*> parameters(1 + count);
    parameters.insert(parameters.end(), numbers.begin(), numbers.end());
    uint64_t done = 0;
    for (int first = input_count; first < count; first++) {
        if (done >> first & 1) continue;
        const at::IntArrayRef sizes = arrays[first].sizes();
        uint64_t present = 0;
        for (int i = first; i < count; i++) {
            if (arrays[i].sizes() == sizes) present |= 1ull << i | results[i - input_count].inputs;
        }
        done |= present;
        cw_sweep sweep = {{}, lanes, input_count, count, operands.data(), parameters.data(),
                          launch_blocks, nullptr, kernel};
        cw_broadcast(&sweep.shape, sizes.size(), sizes.data());
        for (int i = 0; i < count; i++) {
            const at::Tensor& array = arrays[i];
            const bool is_present = present >> i & 1;
            cw_view(&operands[i], &sweep.shape, is_present ? array.data_ptr() : nullptr,
                    array.element_size(), is_present ? array.dim() : 0, array.sizes().data(),
                    array.strides().data());
        }
        C10_CUDA_CHECK(static_cast<cudaError_t>(cw_run_sweep(&sweep)));
    }
}

}  // namespace
}  // namespace cw
