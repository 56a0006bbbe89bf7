# Uses each of the archive's targets. EXAMPLES is a copy of the checkout's folder of that name.
cmake_minimum_required(VERSION 3.16)
project(Consumer LANGUAGES CXX)
add_compile_options(-Wall -Werror)

find_package(Tensorweft REQUIRED)
find_package(Tensorweft REQUIRED COMPONENTS openmp)

# Through a static library, whose private dependencies pass on less than a program's own.
add_library(embedding STATIC "${EXAMPLES}/cpp/embed.cc")
target_link_libraries(embedding PRIVATE Tensorweft::tensorweft)
file(TOUCH "${PROJECT_BINARY_DIR}/empty.cc")
add_executable(embed "${PROJECT_BINARY_DIR}/empty.cc")
target_link_libraries(embed PRIVATE embedding)

add_executable(team team.cc)
target_link_libraries(team PRIVATE Tensorweft::openmp)
set_target_properties(team PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS team)

file(GLOB sources "${EXAMPLES}/transport/*.cc")
add_library(weft_example MODULE ${sources})
target_include_directories(weft_example PRIVATE "${EXAMPLES}/..")
target_link_libraries(weft_example PRIVATE Tensorweft::transport_sdk)
set_target_properties(weft_example PROPERTIES CXX_VISIBILITY_PRESET hidden)
add_custom_command(TARGET weft_example POST_BUILD COMMAND Tensorweft::weft --version VERBATIM)
