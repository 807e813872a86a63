# A suite that runs in a bare clone, with or without a GPU: the demo in two precisions, and with two kinds of NMS.
#   trt-pipeline suite configs/nightly.yaml --promote    the first night, to make the baselines
#   trt-pipeline suite configs/nightly.yaml              every night after
version: 1
name: nightly
timeout: 20m
variants:
  fp32: {precision: fp32}
  fp16: {precision: fp16}
recipes:
  - recipe: ../trt_pipeline/demo/recipe.yaml
    name: demo
    variants:
      loop: {surgery.nms.method: portable}
      unrolled: {surgery.nms.method: portable, surgery.nms.unroll: 8, surgery.nms.max_candidates: 1024}
gates:
  plan_size: 10%
  activation_memory: 10%
