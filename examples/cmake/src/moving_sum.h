#pragma once

#include <vector>

// Each element plus the one before it.
std::vector<int> moving_sum_on_host(const std::vector<int>& values);
std::vector<int> moving_sum_on_device(const std::vector<int>& values);

bool has_device();
