"""Families of ONNX operators."""

_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
    Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"""
_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign
    Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

#: Each element of the result comes from the same element of every input, after broadcasting.
BROADCASTING_OPS = frozenset(_BROADCASTING.split())
#: Each element of the result comes from the same element of the first input. Any other inputs are scalars.
UNARY_OPS = frozenset(_UNARY.split())
POINTWISE = BROADCASTING_OPS | UNARY_OPS
REDUCE_OPS = frozenset(f"Reduce{kind}" for kind in _REDUCTIONS.split())
RECURRENT_OPS = ("GRU", "LSTM", "RNN")
#: A recurrent layer takes the lengths of its sequences here.
LENGTHS_POSITION = 4

#: A `Slice` that goes to the end of its axis has one of these for its end.
INT32_MAX, INT64_MAX = (1 << 31) - 1, (1 << 63) - 1
