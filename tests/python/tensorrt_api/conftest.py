import pytest

from cuboid import tensorrt as trt


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors, self.warnings = [], []

    def log(self, severity, message):
        if severity <= trt.ILogger.WARNING:
            (self.warnings if severity == trt.ILogger.WARNING else self.errors).append(message)


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def builder(log):
    return trt.Builder(log)


@pytest.fixture
def network(builder):
    return builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
