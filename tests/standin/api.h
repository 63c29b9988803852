// What the files that implement the driver's functions share. docs/testing.md lists the settings.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <string_view>
#include <vector>

#include "context.h"

namespace standin {

constexpr int MOST_SHARED_BYTES = 227 << 10;

inline long setting(const char *name, long otherwise) {
    const char *text = std::getenv(name);
    return text ? std::atol(text) : otherwise;
}

inline std::mutex driver_lock;
inline pid_t initialised_in;
inline thread_local std::vector<Context *> context_stack;

inline Context &context() { return *context_stack.back(); }

template <typename Result, typename Value> CUresult give(Result *result, Value value) {
    *result = (Result)value;
    return CUDA_SUCCESS;
}

inline CUresult enqueue(CUstream handle, Work work, const CUDA_KERNEL_NODE_PARAMS &launch = {}) {
    auto stream = context().find_stream(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->is_capturing()) {
        Graph &graph = stream->capture->graph;
        stream->last_nodes = {
            &graph.emplace_back(Node{std::move(work), stream->last_nodes, launch})};
    } else {
        stream->pending.push_back(std::move(work));
    }
    return CUDA_SUCCESS;
}

// Checks a launch, and copies its arguments.
CUresult prepare(const CUDA_KERNEL_NODE_PARAMS &launch, Work *work);

enum Needs { NOTHING, DRIVER, CONTEXT };

template <Needs needs, auto function, typename... Arguments>
CUresult guarded(Arguments... arguments) {
    std::lock_guard<std::mutex> one_call_at_a_time(driver_lock);
    if (needs >= DRIVER && initialised_in != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs >= CONTEXT && context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
    if (needs >= CONTEXT && context().failure) return context().failure;
    return function(arguments...);
}

inline std::map<std::string_view, void *> &entries() {
    static std::map<std::string_view, void *> by_name;
    return by_name;
}

// Taking the type from cuda.h makes the compiler check each signature.
#define ENTRY(name, needs, function)                                                               \
    [[maybe_unused]] void *function##_entry = entries()[#name] =                                   \
        reinterpret_cast<void *>(static_cast<decltype(&name)>(guarded<needs, function>))

} // namespace standin
