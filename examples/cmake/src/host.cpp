#include "moving_sum.h"

#include <functional>
#include <numeric>

std::vector<int> moving_sum_on_host(const std::vector<int>& values) {
  std::vector<int> sums(values.size());
  std::adjacent_difference(values.begin(), values.end(), sums.begin(), std::plus<int>());
  return sums;
}
