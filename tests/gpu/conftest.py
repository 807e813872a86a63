from tests.doubles.gpu import pretend_gpu  # noqa: F401
from tests.gpu.bundles import built_bundle, bundle, classic_bundle, no_gpu, real_gpu  # noqa: F401
