// An interpreter for the kernels' inline PTX.
//
// A host compiler cannot assemble it, so the harness rewrites each asm statement as SHIM_PTX with
// the same instruction text and the same operands. Anything unknown stops the test.
#pragma once

#include <cstring>
#include <initializer_list>

#include "fibres.h"

namespace shim {

struct Operand {
  uint64_t bits;
  void* target;  // Of an output.
};

template <class T>
Operand input(T value) {
  Operand operand{};
  std::memcpy(&operand.bits, &value, sizeof value);
  return operand;
}

template <class T>
Operand read_write(T& variable) {
  return {input(variable).bits, &variable};
}

template <class T>
Operand write_only(T& variable) {
  return {~uint64_t{0}, &variable};
}

class Arguments;

// One asm statement, parsed when it first runs.
struct Statement {
  const char* text;
  void (*run)(Site, const Arguments&);
  int count;
  struct {
    bool is_immediate;
    int number;
  } arguments[16];
};

void execute(Site site, Statement& statement, std::initializer_list<Operand> operands);

}  // namespace shim

#define SHIM_PTX(text, ...)                                      \
  do {                                                           \
    static shim::Statement statement{text};                      \
    shim::execute(shim::Site::here(), statement, {__VA_ARGS__}); \
  } while (false)
