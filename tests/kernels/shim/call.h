// One call of an operator, as the harness writes it on the command line:
//
//   OPERATOR [NAME=NUMBER,...]... [in:FILE:TYPE:SHIFT:EXTENT,...]...
//   [out:FILE:TYPE:SHIFT:EXTENT,...]...
//
// TYPE is numpy's letter. SHIFT moves a tensor that many bytes off its alignment.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

// Ends exactly at its last byte, for AddressSanitizer, and starts full of NaN.
class Buffer {
 public:
  explicit Buffer(size_t bytes, size_t shift = 0)
      : bytes_(bytes), shift_(shift), memory_(std::malloc(shift + bytes), std::free) {
    std::memset(memory_.get(), 0xff, shift + bytes);
  }

  char* data() const { return static_cast<char*>(memory_.get()) + shift_; }
  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_, shift_;
  std::shared_ptr<void> memory_;
};

struct Tensor {
  std::string file;
  char type;
  std::vector<int64_t> shape;
  Buffer buffer;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(buffer.data());
  }
};

struct Call {
  std::string op;
  std::map<std::string, double> attributes;  // The first number of each.
  std::map<std::string, std::vector<float>> lists;
  std::vector<Tensor> inputs, outputs;

  Call(int argc, char** argv) : op(argv[1]) {
    for (int i = 2; i < argc; ++i) {
      const std::vector<std::string> parts = split(argv[i], ':');
      if (parts.size() == 1) {
        const std::vector<std::string> pair = split(argv[i], '=');
        attributes[pair[0]] = std::stod(pair[1]);
        for (const std::string& number : split(pair[1], ','))
          lists[pair[0]].push_back(std::stod(number));
        continue;
      }
      const Buffer buffer(std::filesystem::file_size(parts[1]), std::stoi(parts[3]));
      std::ifstream(parts[1], std::ios::binary).read(buffer.data(), buffer.bytes());
      std::vector<int64_t> shape;
      for (const std::string& extent : split(parts[4], ',')) shape.push_back(std::stoll(extent));
      (parts[0] == "in" ? inputs : outputs).push_back({parts[1], parts[2][0], shape, buffer});
    }
  }

  void save_outputs() const {
    for (const Tensor& tensor : outputs) {
      std::ofstream(tensor.file, std::ios::binary)
          .write(tensor.buffer.data(), tensor.buffer.bytes());
    }
  }

 private:
  static std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
  }
};
