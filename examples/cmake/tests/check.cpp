#include <fstream>
#include <iostream>
#include <string>

#include "moving_sum.h"

constexpr int passed = 0, failed = 1, skipped = 77;

static int write_samples(const std::string& path) {
  std::ofstream file(path);
  for (int i = 0; i < 1000; ++i) file << i * i % 97 << '\n';
  return file.flush() ? passed : failed;
}

static int check_host() {
  return moving_sum_on_host({1, 2, 3, 4}) == std::vector<int>{1, 3, 5, 7} ? passed : failed;
}

static int check_device(const std::string& path, int count) {
  if (!has_device()) return skipped;
  std::ifstream file(path);
  std::vector<int> values(count);
  for (int& value : values) file >> value;
  return file && moving_sum_on_device(values) == moving_sum_on_host(values) ? passed : failed;
}

int main(int argc, char** argv) {
  const std::string what = argc > 1 ? argv[1] : "";
  if (what == "write" && argc == 3) return write_samples(argv[2]);
  if (what == "host" && argc == 2) return check_host();
  if (what == "device" && argc == 4) return check_device(argv[2], std::stoi(argv[3]));
  std::cerr << "usage: check write FILE | host | device FILE COUNT\n";
  return failed;
}
