"""This process's place under `accelerate launch` or torchrun, known without importing torch."""

import os


def meet_the_others() -> None:
    """From here on, a process that fails is missed at once, and not waited for."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        from rm_training.finetune.processes import Processes, needing_the_others

        with needing_the_others():
            Processes().wait()


def is_main_process() -> bool:
    """Whether this is the process that writes files and reports. A lone process is."""
    return os.environ.get("RANK", "0") == "0"
