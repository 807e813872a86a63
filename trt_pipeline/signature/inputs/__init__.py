"""How each kind of input is recognised. What a kind does is in `trt_pipeline.inputs`."""
