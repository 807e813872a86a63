import pytest

from trt_pipeline.urls import redact, redact_values


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host/m.onnx?sig=SECRET&x=1", "https://host/m.onnx"),
        ("https://host/m.onnx#SECRET", "https://host/m.onnx"),
        ("https://host/my model.onnx?sig=SECRET", "https://host/my model.onnx"),
        ("HTTPS://me:SECRET@host:8443/m.onnx", "HTTPS://host:8443/m.onnx"),
        ("https://SECRET@host/m.onnx", "https://host/m.onnx"),
        ("s3://KEY:SEC/R#ET@bucket/m.onnx", "s3://bucket/m.onnx"),
        ("https://me@mail:SEC@RET@host/m.onnx?to=a@b&sig=SECRET", "https://host/m.onnx"),
        ("https://host:80?to=a@b&sig=SECRET", "https://host:80"),
        ("http://[::1]:80/m.onnx?to=a@b&sig=SECRET", "http://[::1]:80/m.onnx"),
        ("/work/https:/me:SECRET@host/m.onnx?sig=SECRET", "/work/https:/host/m.onnx"),
        ("hf://owner/repo/m.onnx@v2", "hf://owner/repo/m.onnx@v2"),
        ("C:/photos #2/why?.png", "C:/photos #2/why?.png"),
    ],
)
def test_only_the_secrets_go(url, shown):
    assert redact_values({"a": [url, 1]}) == {"a": [shown, 1]}
    for sentence in ('cannot read "{}". Did you mean "x"?', "{}: not found"):
        assert redact(sentence.format(url)) == sentence.format(shown)
