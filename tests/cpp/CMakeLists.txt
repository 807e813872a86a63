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
foreach(backend rtx classic)
  string(COMPARE EQUAL ${backend} rtx is_rtx)
  add_library(${backend} STATIC ${library}/src/context.cpp ${library}/src/engine.cpp
              ${library}/src/executor.cpp ${library}/src/launcher_${backend}.cpp
              doubles/cuda.cpp doubles/tensorrt.cpp)
  target_include_directories(${backend} BEFORE PUBLIC doubles)
  target_compile_definitions(${backend} PRIVATE TRT_PIPELINE_RTX=${is_rtx})
  target_link_libraries(${backend} PUBLIC trt_pipeline::bundle Threads::Threads ${CMAKE_DL_LIBS})
  add_executable(${backend}_cases engine_cases.cpp)
  target_link_libraries(${backend}_cases PRIVATE ${backend})
endforeach()
foreach(example self_test frame_to_boxes photo_to_boxes)
  add_executable(${example} ${library}/examples/${example}.cpp)
  target_link_libraries(${example} PRIVATE rtx)
endforeach()
