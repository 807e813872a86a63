// The two kinds of box, and when one overlaps another.
#pragma once

#include "common/device.cuh"

namespace trt_pipeline::nms {

// Two opposite corners, in either order.
struct alignas(kVectorBytes) Box {
  static constexpr bool kIsGreedy = true;  // Only survivors suppress.
  float x1, y1, x2, y2;
};

__device__ inline const Box& corners(const Box& box) { return box; }

__device__ inline float area(const Box& box) {
  return __fmul_rn(fabsf(box.x2 - box.x1), fabsf(box.y2 - box.y1));
}

__device__ inline float shared_length(float a1, float a2, float b1, float b2) {
  return fmaxf(fminf(fmaxf(a1, a2), fmaxf(b1, b2)) - fmaxf(fminf(a1, a2), fminf(b1, b2)), 0);
}

// __fmul_rn is never fused into a sum, so this rounds step by step as the ONNX expansion does.
__device__ inline bool overlaps(const Box& a, const Box& b, float threshold) {
  const float common =
      __fmul_rn(shared_length(a.x1, a.x2, b.x1, b.x2), shared_length(a.y1, a.y2, b.y1, b.y2));
  return common > 0 && __fdiv_rn(common, (area(a) + area(b)) - common) > threshold;
}

// A box that is turned about its centre, with the covariance of the points in it.
struct RotatedBox {
  static constexpr bool kIsGreedy = false;  // Ultralytics lets every candidate suppress.
  Box unturned;
  float xx, yy, xy;
  float root;  // Of the covariance's determinant.
};

__device__ inline const Box& corners(const RotatedBox& box) { return box.unturned; }

__device__ inline RotatedBox turn(const Box& box, float angle) {
  constexpr float kPi = 3.14159265f;
  const float width = box.x2 - box.x1, height = box.y2 - box.y1;
  const float along = width * width / 12, athwart = height * height / 12;
  // Unlike sinf, these need no table on the stack for large angles.
  const float sine = sinpif(angle / kPi), cosine = cospif(angle / kPi);
  return {box, along * cosine * cosine + athwart * sine * sine,
          along * sine * sine + athwart * cosine * cosine, (along - athwart) * cosine * sine,
          area(box) / 12};
}

// ProbIoU: one minus the Hellinger distance of the two Gaussians, with Ultralytics' guards.
__device__ inline bool overlaps(const RotatedBox& a, const RotatedBox& b, float threshold) {
  constexpr float kTiny = 1e-7f, kFar = 100;
  const Box &p = a.unturned, &q = b.unturned;
  const float dx = (p.x1 + p.x2) / 2 - (q.x1 + q.x2) / 2,
              dy = (p.y1 + p.y2) / 2 - (q.y1 + q.y2) / 2;
  const float xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy;
  const float determinant = fmaxf(xx * yy - xy * xy, 0);
  const float apart = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (determinant + kTiny) / 4;
  const float distance = apart + logf(determinant / (4 * a.root * b.root + kTiny) + kTiny) / 2;
  // fmaxf would turn NaN into a distance of zero.
  const float bounded = distance < kTiny ? kTiny : distance > kFar ? kFar : distance;
  return 1 - sqrtf(1 - expf(-bounded) + kTiny) > threshold;
}

}  // namespace trt_pipeline::nms
