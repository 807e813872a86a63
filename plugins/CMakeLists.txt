cmake_minimum_required(VERSION 3.20)

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR NOT "$ENV{CUDAARCHS}" STREQUAL "")
  set(architectures_are_chosen TRUE)
else()
  # Enough to detect the compiler, whose version then decides the real list.
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "")

project(trt_pipeline_plugins LANGUAGES CXX CUDA)

option(TRT_PIPELINE_KERNELS_ONLY "Build the kernels alone, which needs no TensorRT" OFF)

if(NOT architectures_are_chosen)
  # Desktop code also runs on later minor versions (86 on 89), but each Jetson needs its own.
  # The last entry keeps its PTX, for GPUs newer than the compiler.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 87-real)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13.0)
      list(APPEND CMAKE_CUDA_ARCHITECTURES 110-real)
    endif()
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 90-real 100-real 120)
  else()
    list(APPEND CMAKE_CUDA_ARCHITECTURES 90)
  endif()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(trt_pipeline_kernels STATIC attention/attention.cu layer_norm/layer_norm.cu nms/nms.cu)
target_include_directories(trt_pipeline_kernels PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(trt_pipeline_kernels SYSTEM INTERFACE
                           ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# The library is copied into bundles and plans, so its size matters.
target_compile_options(trt_pipeline_kernels PRIVATE -Xfatbin=-compress-all)

if(TRT_PIPELINE_KERNELS_ONLY)
  return()
endif()

find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h HINTS ${TENSORRT_ROOT} ENV TENSORRT_ROOT
          PATH_SUFFIXES include REQUIRED)

add_library(trt_pipeline_plugins SHARED common/attributes.cpp common/plugin.cpp
            attention/operator.cpp layer_norm/operator.cpp nms/operator.cpp)
target_include_directories(trt_pipeline_plugins SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
target_compile_options(trt_pipeline_plugins PRIVATE -Wall -Wextra)
target_link_libraries(trt_pipeline_plugins PRIVATE trt_pipeline_kernels)
# The CUDA runtime is linked in and hidden, so it cannot clash with the application's.
target_link_options(trt_pipeline_plugins PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
