// Short runs of floats that move in one instruction.
#pragma once

constexpr int VECTOR = 4; // samples in one 16-byte load

// Aligned to its size, so that a copy is one load or store, or two of 16 bytes.
template <int Count> struct alignas(Count < 4 ? 4 * Count : 16) Floats { float at[Count]; };
using Samples = Floats<VECTOR>;
