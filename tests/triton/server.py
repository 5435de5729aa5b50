"""The real Triton Inference Server on loopback, and its two clients."""

import contextlib
import os
import socket
import subprocess
import sysconfig
import time
import venv
from pathlib import Path

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PACKAGES = Path(sysconfig.get_path("purelib"))
TRITON = PACKAGES / "pytriton" / "tritonserver"
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return {"http": a.getsockname()[1], "grpc": b.getsockname()[1]}


def python_backend(folder):
    """The wheel holds a stub for each version of Python, and leaves the choice to its user."""
    stub = TRITON / "python_backend_stubs" / sysconfig.get_python_version()
    (folder / "python").mkdir(parents=True)
    for part in [*(TRITON / "backends" / "python").glob("*.*"), *stub.iterdir()]:
        (folder / "python" / part.name).symlink_to(part)
    return folder


def environment_with(packages, folder):
    """The stub takes the packages of the first Python on PATH, and may ignore PYTHONPATH."""
    venv.create(folder, symlinks=True)
    own_packages = next(folder.glob("lib/python*/site-packages"))
    (own_packages / "more.pth").write_text("".join(f"{path}\n" for path in packages))
    return folder / "bin"


class Client:
    def __init__(self, protocol, port):
        self.library = PROTOCOLS[protocol]
        settings = {"network_timeout": 600} if protocol == "http" else {"channel_args": NO_PROXY}
        self.raw = self.library.InferenceServerClient(f"127.0.0.1:{port}", **settings)

    def infer(self, model, arrays, outputs):
        inputs = []
        for name, array in arrays.items():
            kind = np_to_triton_dtype(array.dtype)
            inputs.append(self.library.InferInput(name, list(array.shape), kind))
            inputs[-1].set_data_from_numpy(array)
        wanted = [self.library.InferRequestedOutput(name) for name in outputs]
        result = self.raw.infer(model, inputs, outputs=wanted)
        return [result.as_numpy(name) for name in outputs]


class Server:
    """Serves a repository for as long as a `with` block lasts."""

    def __init__(self, repository, build, scratch, first_packages=()):
        self.ports, self.log = free_ports(), scratch / "triton.log"
        self.words = [
            TRITON / "bin" / "tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={python_backend(scratch / 'backends')}",
            "--allow-metrics=false",
            "--exit-timeout-secs=5",
            *(f"--{protocol}-address=127.0.0.1" for protocol in self.ports),
            *(f"--{protocol}-port={port}" for protocol, port in self.ports.items()),
        ]
        programs = environment_with([*first_packages, build / "python", PACKAGES], scratch / "venv")
        libraries = [sysconfig.get_config_var("LIBDIR"), os.getenv("LD_LIBRARY_PATH")]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        }

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.words, env=self.environment, stdout=log, stderr=subprocess.STDOUT
            )
        deadline = time.monotonic() + 300
        while self.process.poll() is None and time.monotonic() < deadline:
            # Until the server has said so, the port may be another program's.
            if "Started HTTPService" in self.log.read_text(errors="replace"):
                with contextlib.suppress(OSError, InferenceServerException):
                    if self.client("http").raw.is_server_ready():
                        return self
            time.sleep(0.1)
        self.__exit__()
        lines = self.log.read_text(errors="replace").splitlines()
        raise RuntimeError("\n".join(line for line in lines if not line.startswith(("|", "+"))))

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(120)
        finally:
            self.process.kill()

    def client(self, protocol):
        return Client(protocol, self.ports[protocol])

    def resident_bytes(self):
        """Of the server, and of the processes in which it runs Python."""
        total = 0
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                facts = dict(line.split(":", 1) for line in status.read_text().splitlines())
                if self.process.pid in (int(facts["Pid"]), int(facts["PPid"])):
                    total += 1024 * int(facts.get("VmRSS", "0").split()[0])
        return total
