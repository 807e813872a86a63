# An upscaler, which takes each photo at its own size. A depth model or a matting model needs no other keys.
source:
  onnx: upscaler.onnx
profiles:
  - input: {min: [1, 3, 32, 32], opt: [1, 3, 360, 640], max: [1, 3, 720, 1280]}
samples: {images: small}
surgery: [optimize]
precision: fp16
evaluate: {images: small, labels: originals}
