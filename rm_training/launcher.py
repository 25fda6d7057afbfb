"""This process's place under `accelerate launch` or torchrun, known without importing torch."""

import os


def is_main_process() -> bool:
    """Whether this is the process that writes files and reports. A lone process is."""
    return os.environ.get("RANK", "0") == "0"
