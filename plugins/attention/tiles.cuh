// Tiles of Q, K and V in shared memory, and the copies between them and global memory.
#pragma once

#include <type_traits>

#include "common/ptx.cuh"

namespace trt_pipeline::attention {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpQueries = 16;
constexpr int kBlockQueries = kWarps * kWarpQueries;

// One pack of padding puts any eight consecutive rows in different banks.
template <class T, int kHead>
struct alignas(kVectorBytes) Row {
  T at[kHead + Pack<T>::kSize];
};

// Calls copy with the widest piece, in bytes, to which every row of the matrix is aligned.
// FP16 heads of 20, 36 and 60 take the middle case.
template <class T, class Copy>
__device__ void with_widest_piece(const T* matrix, int columns, Copy copy) {
  const int row_bytes = columns * sizeof(T);
  if (row_bytes % 16 == 0 && is_aligned(matrix, 16)) {
    copy(std::integral_constant<int, 16>{});
  } else if (row_bytes % 8 == 0 && is_aligned(matrix, 8)) {
    copy(std::integral_constant<int, 8>{});
  } else {
    copy(std::integral_constant<int, sizeof(T)>{});
  }
}

// The block starts to fill a tile from the top of a matrix. Whatever lies beyond the matrix
// becomes zero, so the products need no bounds.
template <class T, int kHead, int kRows>
__device__ void fetch(Row<T, kHead> (&tile)[kRows], const T* matrix, int rows, int columns) {
  with_widest_piece(matrix, columns, [&](auto bytes) {
    constexpr int kBytes = decltype(bytes)::value;
    using Piece = Pack<T, kBytes>;
    // A thread keeps to one column, so each further piece costs it little more than an addition.
    constexpr int kLanes = ceil_power_of_two(kHead / Piece::kSize), kStep = kThreads / kLanes;
    static_assert(kRows % kStep == 0);
    const int first_row = threadIdx.x / kLanes, column = threadIdx.x % kLanes * Piece::kSize;
    if (column >= kHead) return;
    const int rows_here = column < columns ? rows : 0;
    constexpr int kUnroll = kBytes > sizeof(T) ? 8 : 1;
#pragma unroll kUnroll
    for (int step = 0; step < kRows; step += kStep) {
      const int row = first_row + step;
      ptx::copy_async<kBytes>(&tile[row].at[column], matrix + (row * columns + column),
                              row < rows_here);
    }
  });
}

// A warp copies its rows of a tile to the top of a matrix.
template <class T, int kHead>
__device__ void write_back(const Row<T, kHead>* tile, T* matrix, int rows, int columns) {
  with_widest_piece(matrix, columns, [&](auto bytes) {
    using Piece = Pack<T, decltype(bytes)::value>;
    constexpr int kPerRow = kHead / Piece::kSize, kPieces = kWarpQueries * kPerRow;
#pragma unroll 1
    for (unsigned piece = threadIdx.x % kWarpSize; piece < kPieces; piece += kWarpSize) {
      const int row = piece / kPerRow, column = piece % kPerRow * Piece::kSize;
      if (row >= rows || column >= columns) continue;
      Piece::load(&tile[row].at[column]).store(matrix + (row * columns + column));
    }
  });
}

}  // namespace trt_pipeline::attention
