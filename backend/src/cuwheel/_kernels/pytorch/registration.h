// Stands in for the kernel builder's header of this name, which a Hub kernel's .cpp includes.
// The functions get a generated binding, so the blocks that would register them are never run.
#pragma once

#define CUWHEEL_PASTE(first, second) first##second
#define CUWHEEL_UNUSED(number, library, ops) \
    [[maybe_unused]] static inline void CUWHEEL_PASTE(registration_, number)(library & ops)

#define TORCH_LIBRARY_EXPAND(name, ops) CUWHEEL_UNUSED(__COUNTER__, torch::Library, ops)
#define TORCH_LIBRARY_IMPL_EXPAND(name, key, ops) TORCH_LIBRARY_EXPAND(name, ops)
#define STABLE_TORCH_LIBRARY_EXPAND(name, ops) \
    CUWHEEL_UNUSED(__COUNTER__, torch::stable::detail::StableLibrary, ops)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(name, key, ops) STABLE_TORCH_LIBRARY_EXPAND(name, ops)
#define REGISTER_EXTENSION(name)
