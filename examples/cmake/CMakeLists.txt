cmake_minimum_required(VERSION 3.23)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES all-major)
endif()
project(moving_sum LANGUAGES CXX CUDA)

option(PLANT_BUG "Write one element past the end of the output" OFF)

add_library(moving_sum src/device.cu src/host.cpp)
target_include_directories(moving_sum PUBLIC src)
target_compile_definitions(moving_sum PRIVATE PLANT_BUG=$<BOOL:${PLANT_BUG}>)

enable_testing()
add_executable(check tests/check.cpp)
target_link_libraries(check PRIVATE moving_sum)

add_test(NAME write_samples COMMAND check write samples.txt)
add_test(NAME remove_samples COMMAND ${CMAKE_COMMAND} -E rm samples.txt)
set_tests_properties(write_samples PROPERTIES FIXTURES_SETUP samples)
set_tests_properties(remove_samples PROPERTIES FIXTURES_CLEANUP samples)

add_test(NAME host_by_hand COMMAND check host)
set_tests_properties(host_by_hand PROPERTIES LABELS host)

foreach(count 1 256 1000)
  add_test(NAME device_${count} COMMAND check device samples.txt ${count})
  set_tests_properties(device_${count} PROPERTIES LABELS gpu FIXTURES_REQUIRED samples SKIP_RETURN_CODE 77 TIMEOUT 60)
endforeach()
