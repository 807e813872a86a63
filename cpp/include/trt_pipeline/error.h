#pragma once

#include <stdexcept>

namespace trt_pipeline {

// A failure whose message says what is wrong, where, and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  // What `trt-pipeline` exits with for the same failure.
  virtual int exit_code() const noexcept = 0;
};

// The bundle records a failed check, or its engine gives wrong outputs here.
class CheckFailed final : public Error {
 public:
  using Error::Error;
  int exit_code() const noexcept override { return 1; }
};

// The bundle or the arguments are wrong.
class InputError final : public Error {
 public:
  using Error::Error;
  int exit_code() const noexcept override { return 2; }
};

// This host lacks something: the right GPU, the right TensorRT, a library or memory.
class HostError final : public Error {
 public:
  using Error::Error;
  int exit_code() const noexcept override { return 3; }
};

}  // namespace trt_pipeline
