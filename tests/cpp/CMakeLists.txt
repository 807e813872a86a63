# A service's project: it knows the library only through find_package.
cmake_minimum_required(VERSION 3.21)
project(trt_pipeline_tests LANGUAGES CXX)

set(library ${PROJECT_SOURCE_DIR}/../../cpp)

find_package(trt_pipeline 0.1 REQUIRED COMPONENTS bundle OPTIONAL_COMPONENTS engine)
add_executable(probe probe.cpp)
target_link_libraries(probe PRIVATE trt_pipeline::bundle)

if(TARGET trt_pipeline::engine)
  add_executable(real_self_test ${library}/examples/self_test.cpp)
  target_link_libraries(real_self_test PRIVATE trt_pipeline::engine)
endif()

# The engine's sources once more, on doubles, so that they run without a GPU.
find_package(Threads REQUIRED)
add_library(doubled STATIC ${library}/src/context.cpp ${library}/src/engine.cpp
            ${library}/src/executor.cpp doubles/doubles.cpp)
target_include_directories(doubled BEFORE PUBLIC doubles)
target_compile_definitions(doubled PRIVATE TRT_PIPELINE_RTX=1)
target_link_libraries(doubled PUBLIC trt_pipeline::bundle Threads::Threads ${CMAKE_DL_LIBS})
add_executable(self_test ${library}/examples/self_test.cpp)
add_executable(engine_cases engine_cases.cpp)
target_link_libraries(self_test PRIVATE doubled)
target_link_libraries(engine_cases PRIVATE doubled)
add_executable(frame_to_boxes ${library}/examples/frame_to_boxes.cpp)
target_link_libraries(frame_to_boxes PRIVATE doubled)
