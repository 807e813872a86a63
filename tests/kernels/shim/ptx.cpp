// The instructions, as "Parallel Thread Execution ISA" defines them.
#include "ptx.h"

#include <cuda_fp16.h>

#include <cfloat>
#include <cmath>
#include <cstdlib>

namespace shim {

// A statement's arguments, in the order that its text names them.
class Arguments {
 public:
  Arguments(const Statement& statement, const Operand* operands)
      : statement_(statement), operands_(operands) {}

  uint64_t bits(int i) const {
    const auto& argument = statement_.arguments[i];
    return argument.is_immediate ? argument.number : operands_[argument.number].bits;
  }

  float real(int i) const {
    const uint64_t word = bits(i);
    float value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }

  template <class T>
  void set(int i, T value) const {
    std::memcpy(operands_[statement_.arguments[i].number].target, &value, sizeof value);
  }

 private:
  const Statement& statement_;
  const Operand* operands_;
};

namespace {

// The sanitizers see this file's accesses only when they go through libc.
void* (*volatile watched_copy)(void*, const void*, size_t) = std::memcpy;
void* (*volatile watched_fill)(void*, int, size_t) = std::memset;

int group() { return threadIdx.x % kLanes / 4; }
int member() { return threadIdx.x % 4; }

uint16_t half_bits(uint32_t word, int which) { return word >> 16 * which; }

const struct HalfValues {
  float at[1 << 16];
  HalfValues() {
    for (unsigned bits = 0; bits < 1 << 16; ++bits) {
      at[bits] = __half2float(__half_raw{static_cast<uint16_t>(bits)});
    }
  }
} half_values;

void ex2(Site, const Arguments& arguments) {
  const float power = std::exp2(arguments.real(1));
  arguments.set(0, power < FLT_MIN ? 0.0f : power);
}

struct Copies {
  static constexpr int kMax = 128;
  int count;
  struct {
    void* target;
    const void* source;
    size_t bytes, source_bytes;
  } pending[kMax];
} copies[kMaxThreads];

// The copy may land at any time before the wait. So the target is spoilt now and filled then.
void copy_async(Site site, const Arguments& arguments) {
  const uint64_t target = arguments.bits(0), source = arguments.bits(1), bytes = arguments.bits(2);
  if (target % bytes || source % bytes) fail(site, "misaligned cp.async");
  Copies& own = copies[threadIdx.x];
  if (own.count == Copies::kMax) fail(site, "cp.async is never waited for");
  own.pending[own.count++] = {shared_base() + target, reinterpret_cast<const void*>(source), bytes,
                              arguments.bits(3)};
  watched_fill(shared_base() + target, 0xff, bytes);
}

void wait_all(Site, const Arguments&) {
  Copies& own = copies[threadIdx.x];
  for (int i = 0; i < own.count; ++i) {
    const auto& copy = own.pending[i];
    watched_fill(copy.target, 0, copy.bytes);
    watched_copy(copy.target, copy.source, copy.source_bytes);
  }
  own.count = 0;
}

template <bool kTransposed>
void ldmatrix(Site site, const Arguments& arguments) {
  constexpr int kRowBytes = 16;
  if (arguments.bits(4) % kRowBytes) fail(site, "misaligned ldmatrix");
  Slot own_row{};
  watched_copy(own_row.words, shared_base() + arguments.bits(4), kRowBytes);
  const Slot* rows = exchange(site, own_row);
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int i, int j) -> uint32_t {
      const int row = kTransposed ? j : i, column = kTransposed ? i : j;
      return half_bits(rows[8 * matrix + row].words[column / 2], column % 2);
    };
    const uint32_t low = element(group(), 2 * member()), high = element(group(), 2 * member() + 1);
    arguments.set(matrix, low | high << 16);
  }
}

// d[16x8] = a[16 x kDepth] * b[kDepth x 8] + c
template <int kDepth>
void mma(Site site, const Arguments& arguments) {
  constexpr int kA = kDepth / 4, kB = kDepth / 8;
  Slot own{};
  for (int i = 0; i < kA + kB; ++i) own.words[i] = arguments.bits(4 + i);
  const Slot* lanes = exchange(site, own);
  const auto element = [&](int group, int k, int word) {
    return half_values.at[half_bits(lanes[4 * group + k % 8 / 2].words[word], k % 2)];
  };
  for (int i = 0; i < 4; ++i) {
    const int row = group() + i / 2 * 8, column = 2 * member() + i % 2;
    float sum = arguments.real(4 + kA + kB + i);
    for (int k = 0; k < kDepth; ++k) {
      sum += element(row % 8, k, row / 8 + k / 8 * 2) * element(column, k, kA + k / 8);
    }
    arguments.set(i, sum);
  }
}

const struct {
  const char* name;
  int arguments;
  void (*run)(Site, const Arguments&);
} kInstructions[] = {
    {"ex2.approx.ftz.f32", 2, ex2},
    {"cp.async.ca.shared.global", 4, copy_async},
    {"cp.async.cg.shared.global", 4, copy_async},
    {"cp.async.wait_all", 0, wait_all},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", 5, ldmatrix<false>},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", 5, ldmatrix<true>},
    {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", 11, mma<8>},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 14, mma<16>},
};

void parse(Site site, Statement& statement) {
  const size_t length = std::strcspn(statement.text, " ;");
  for (const char* at = statement.text + length; *(at += std::strcspn(at, "0123456789"));) {
    statement.arguments[statement.count++] = {at[-1] != '%', std::atoi(at)};
    at += std::strspn(at, "0123456789");
  }
  for (const auto& known : kInstructions) {
    if (std::strlen(known.name) == length && !std::strncmp(known.name, statement.text, length) &&
        known.arguments == statement.count) {
      statement.run = known.run;
      return;
    }
  }
  fail(site, "an instruction that the shim does not know");
}

}  // namespace

void execute(Site site, Statement& statement, std::initializer_list<Operand> operands) {
  if (!statement.run) parse(site, statement);
  statement.run(site, Arguments(statement, operands.begin()));
}

}  // namespace shim
