"""What `fuse_layer_norm` and `fuse_attention` are made of: finding blocks, and laying out their operands."""
