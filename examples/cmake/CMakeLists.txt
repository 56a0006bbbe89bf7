# A project that uses Tensorweft's archive; see docs/cpp.md. Copy this folder anywhere.
cmake_minimum_required(VERSION 3.16)
project(RunModel LANGUAGES CXX)

find_package(Tensorweft 0.1 REQUIRED)

add_executable(run_model run_model.cc)
target_link_libraries(run_model PRIVATE Tensorweft::tensorweft)
