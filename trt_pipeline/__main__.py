from trt_pipeline.cli import main

main()
