"""A small real model, served on loopback by llama.cpp."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import urllib3
from filelock import FileLock

from integration.environments import CACHE, conda_environment, environment, free_port, wait_for
from integration.servers import running

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_CPP_BUILD = 9222
CONVERTER_PACKAGES = ("gguf==0.19.0", "huggingface-hub==2.8.0", "safetensors==0.8.0", "numpy==2.4.6")


def model_file():
    """The model in llama.cpp's format, which is downloaded and converted once."""
    file = CACHE / "models" / f"{Path(MODEL).name}.gguf"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        if not file.exists():
            python, unfinished = environment("gguf", *CONVERTER_PACKAGES) / "python", file.with_suffix(".part")
            subprocess.run([python, Path(__file__).with_name("to_gguf.py"), MODEL, unfinished], check=True)
            unfinished.rename(file)
    return file


@contextmanager
def running_llama_cpp(folder, context_tokens):
    """Yield the server's base URL once it has loaded the model. It logs to `log` in `folder`."""
    programs = conda_environment(f"llama.cpp-{LLAMA_CPP_BUILD}", f"llama.cpp={LLAMA_CPP_BUILD}=cpu*")
    port = free_port()
    command = [programs / "llama-server", "--model", model_file(), "--host", "127.0.0.1", "--port", str(port)]
    limits = ["--ctx-size", str(context_tokens), "--parallel", "1", "--threads", "1"]
    with running([*command, *limits], folder, [port], {"OMP_NUM_THREADS": "1"}):
        address = f"http://127.0.0.1:{port}"
        wait_for(lambda: urllib3.request("GET", f"{address}/health", timeout=60).status == 200, "the model to load")
        yield f"{address}/v1"
