"""Turning an FP32 graph into a mixed-precision one."""
