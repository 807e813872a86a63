cmake_minimum_required(VERSION 3.21)

project(trt_pipeline VERSION 0.1.0 LANGUAGES CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(TRT_PIPELINE_ENGINE AUTO CACHE STRING
    "Build the part that needs TensorRT: ON, OFF, or AUTO for wherever it is found")
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/trt_pipeline)

function(add_component name)
  set(target trt_pipeline_${name})
  add_library(${target} STATIC ${ARGN})
  add_library(trt_pipeline::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PUBLIC cxx_std_17)
  # The judge must see NaN and round as numpy does, whatever the parent project's flags are.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wconversion -fno-fast-math
                                           -ffp-contract=off)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  install(TARGETS ${target} EXPORT ${name}-targets)
  install(EXPORT ${name}-targets NAMESPACE trt_pipeline:: DESTINATION ${package_dir})
endfunction()

find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
add_component(bundle src/answers.cpp src/array.cpp src/bundle.cpp src/detections.cpp src/extras.cpp
              src/golden.cpp src/host.cpp src/images.cpp src/kinds.cpp src/manifest.cpp src/metrics.cpp
              src/npy.cpp src/photo.cpp src/profiles.cpp src/runtime_cache.cpp)
target_link_libraries(trt_pipeline_bundle
                      PRIVATE OpenSSL::Crypto $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

set(has_engine OFF)
if(TRT_PIPELINE_ENGINE)
  include(cmake/engine.cmake)
endif()

configure_package_config_file(cmake/trt_pipeline-config.cmake.in trt_pipeline-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(trt_pipeline-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/trt_pipeline-config.cmake
              ${PROJECT_BINARY_DIR}/trt_pipeline-config-version.cmake DESTINATION ${package_dir})
install(DIRECTORY include/ TYPE INCLUDE)
