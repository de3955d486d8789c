cmake_minimum_required(VERSION 3.25)
project(optimise LANGUAGES CXX)

find_package(graphkiln REQUIRED)
add_executable(optimise optimise.cc)
target_link_libraries(optimise PRIVATE graphkiln::client)
