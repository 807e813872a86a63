#pragma once

#include <cstddef>
#include <limits>
#include <vector>

namespace trt_pipeline::detail {

// For each column of a square matrix, its row in the one-to-one pairing of greatest worth.
//
// The Hungarian method: each row in turn takes the cheapest path of displacements to a free
// column. The potentials keep every cost non-negative, so that the search can be Dijkstra's.
inline std::vector<std::size_t> assign(const std::vector<std::vector<double>>& worth) {
  constexpr double kFar = std::numeric_limits<double>::infinity();
  // Index `size` is both the column where each search starts and the owner of a free column.
  const std::size_t size = worth.size(), start = size, nobody = size;
  std::vector<double> row_potential(size), column_potential(size + 1);
  std::vector<std::size_t> owner(size + 1, nobody), previous(size, start);

  for (std::size_t newcomer = 0; newcomer < size; ++newcomer) {
    std::vector<double> slack(size + 1, kFar);
    std::vector<bool> visited(size + 1);
    std::size_t current = start;
    owner[start] = newcomer;
    while (owner[current] != nobody) {
      visited[current] = true;
      const std::size_t row = owner[current];
      std::size_t nearest = start;
      for (std::size_t column = 0; column < size; ++column) {
        if (visited[column]) continue;
        const double cost = -worth[row][column] - row_potential[row] - column_potential[column];
        if (cost < slack[column]) {
          slack[column] = cost;
          previous[column] = current;
        }
        if (slack[column] < slack[nearest]) nearest = column;
      }
      const double step = slack[nearest];
      for (std::size_t column = 0; column <= size; ++column) {
        if (visited[column]) {
          row_potential[owner[column]] += step;
          column_potential[column] -= step;
        } else {
          slack[column] -= step;
        }
      }
      current = nearest;
    }
    for (; current != start; current = previous[current]) owner[current] = owner[previous[current]];
  }
  owner.pop_back();
  return owner;
}

}  // namespace trt_pipeline::detail
