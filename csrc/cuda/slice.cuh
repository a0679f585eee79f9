// A lane's 8 channels of a vector: their arithmetic in float32, and their way to and from memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "cuda/team.cuh"

namespace g2g::cuda {

struct Slice {
  float at[kSliceWidth];

  // The slice of channel(0), channel(1) and so on.
  template <class Function>
  __device__ static Slice of(Function channel) {
    Slice slice;
#pragma unroll
    for (int c = 0; c < kSliceWidth; ++c) slice.at[c] = channel(c);
    return slice;
  }

  __device__ Slice& operator+=(const Slice& other) {
    return *this = of([&](int c) { return at[c] + other.at[c]; });
  }
};

__device__ inline Slice operator+(Slice a, const Slice& b) { return a += b; }

__device__ inline Slice operator-(const Slice& a, const Slice& b) {
  return Slice::of([&](int c) { return a.at[c] - b.at[c]; });
}

__device__ inline Slice operator*(const Slice& a, const Slice& b) {
  return Slice::of([&](int c) { return a.at[c] * b.at[c]; });
}

__device__ inline Slice operator*(float factor, const Slice& a) {
  return Slice::of([&](int c) { return factor * a.at[c]; });
}

__device__ inline float add_dot(float sum, const Slice& a, const Slice& b) {
#pragma unroll
  for (int c = 0; c < kSliceWidth; ++c) sum = fmaf(a.at[c], b.at[c], sum);
  return sum;
}

// A slice as it lies in memory.
template <class T>
struct Packed {
  static constexpr int kPerWord = 4 / sizeof(T), kWords = kSliceWidth / kPerWord;
  std::uint32_t words[kWords];

  __device__ static Packed rounded(const Slice& slice) {
    Packed packed;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const float* x = slice.at + word * kPerWord;
      if constexpr (std::is_same_v<T, float>)
        packed.words[word] = __float_as_uint(x[0]);
      else if constexpr (std::is_same_v<T, __half>)
        packed.words[word] = bit_cast<std::uint32_t>(__float22half2_rn({x[0], x[1]}));
      else
        packed.words[word] = bit_cast<std::uint32_t>(__float22bfloat162_rn({x[0], x[1]}));
    }
    return packed;
  }

  __device__ Slice widened() const {
    return Slice::of([&](int c) {
      const std::uint32_t word = words[c / kPerWord];
      if constexpr (std::is_same_v<T, float>)
        return __uint_as_float(word);
      else if constexpr (std::is_same_v<T, __half>)
        return __half2float(__ushort_as_half(static_cast<unsigned short>(c % 2 ? word >> 16 : word)));
      else
        return __uint_as_float(c % 2 ? word & 0xFFFF0000u : word << 16);
    });
  }
};

// Two multiply-adds. An index that might be negative would take four instructions.
__device__ inline Index times(int index, Index stride) { return static_cast<unsigned>(index) * stride; }

template <class T>
__device__ T* address_of(const Rows& rows, Place place, int row) {
  char* first_row = rows.data + times(place.item, rows.item_stride) + times(place.head, rows.head_stride) +
                    times(place.channel, sizeof(T));
  return reinterpret_cast<T*>(first_row + times(row, rows.row_stride));
}

template <class T>
__device__ T* address_of(const Table& table, Place place, int label) {
  const unsigned first_row = place.head * table.head_stride + place.channel;
  return reinterpret_cast<T*>(table.data + (first_row + static_cast<unsigned>(label) * table.width));
}

// Starts the way from device memory to the L2 cache. Unlike an early load, it holds no register.
__device__ inline void prefetch_address([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}

// How tensors of element type T are read and written. With kVectors every slice is whole and 16-byte aligned,
// and moves 16 bytes at a time. Otherwise it moves by elements, and its missing end reads as 0. A lane wholly
// beyond the width reads the first slice instead, which spares every load a branch, and writes nothing.
template <class T, bool kVectors>
struct Format {
  using Bits = Packed<T>;

  // Gathers need many warps. Five blocks leave a thread 96 registers; with six, the kernels would spill.
  static constexpr int kBlocksPerSm = !kVectors ? 1 : sizeof(T) == 2 ? 5 : 4;

  // Whether it looks for position tables. The slow instance always does, which spares compiling it twice.
  static constexpr bool kPositions = !kVectors;

  __device__ static void prefetch(const Rows& rows, Place place, int row) {
    prefetch_address(address_of<T>(rows, place.clamped(rows.width), row));
  }

  // For tensors that this kernel does not write: they go through the read-only cache.
  template <class Tensor>
  __device__ static Bits read_packed(const Tensor& rows, Place place, int row) {
    return load(rows, place, row, [](const auto* address) { return __ldg(address); });
  }

  __device__ static Slice read(const Rows& rows, Place place, int row) {
    return read_packed(rows, place, row).widened();
  }

  // A lane that will not write does not read either, or it would race with the slice's owner.
  __device__ static Slice read_for_update(const Rows& rows, Place place, int row) {
    if (!place.is_within(rows.width)) return {};
    return load(rows, place, row, [](const auto* address) { return *address; }).widened();
  }

  __device__ static Slice read_table(const Table& table, Place place, int label) {
    return Format<float, kVectors>::read_packed(table, place, label).widened();
  }

  __device__ static void write(const Rows& rows, Place place, int row, const Slice& slice) {
    if (!place.is_within(rows.width)) return;
    const Bits bits = Bits::rounded(slice);
    Element* address = address_of<Element>(rows, place, row);
    if constexpr (kVectors) {
#pragma unroll
      for (int word = 0; word < Bits::kWords; word += 4) {
        const std::uint32_t* w = bits.words + word;
        reinterpret_cast<uint4*>(address)[word / 4] = {w[0], w[1], w[2], w[3]};
      }
    } else {
#pragma unroll
      for (int c = 0; c < kSliceWidth; ++c)
        if (place.channel + c < rows.width)
          address[c] = static_cast<Element>(bits.words[c / Bits::kPerWord] >> c % Bits::kPerWord * 16);
    }
  }

  __device__ static void add_to(const Rows& rows, Place place, int row, const Slice& slice) {
    write(rows, place, row, read_for_update(rows, place, row) + slice);
  }

 private:
  using Element = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;

  template <class Tensor, class Fetch>
  __device__ static Bits load(const Tensor& rows, Place place, int row, Fetch fetch) {
    place = place.clamped(rows.width);
    const Element* address = address_of<Element>(rows, place, row);
    Bits bits{};
    if constexpr (kVectors) {
#pragma unroll
      for (int word = 0; word < Bits::kWords; word += 4) {
        const uint4 vector = fetch(reinterpret_cast<const uint4*>(address) + word / 4);
        std::uint32_t* w = bits.words + word;
        w[0] = vector.x, w[1] = vector.y, w[2] = vector.z, w[3] = vector.w;
      }
    } else {
      const int left = rows.width - place.channel;
#pragma unroll
      for (int c = 0; c < kSliceWidth; ++c)
        if (c < left)
          bits.words[c / Bits::kPerWord] |= std::uint32_t{fetch(address + c)} << c % Bits::kPerWord * 16;
    }
    return bits;
  }
};

template <class F>
struct WithPositions : F {
  static constexpr bool kPositions = true;
  static constexpr int kBlocksPerSm = std::min(F::kBlocksPerSm, 4);
};

}  // namespace g2g::cuda
