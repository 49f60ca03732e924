"""Every section of the benchmark, by the name that `only=` takes."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from scripts.benchmarks import (
    commands,
    convolution,
    default_encoder,
    denoising,
    experiments,
    networks,
    recognition,
    rejection,
    teacher,
)
from scripts.benchmarks.device_estimates import device_estimates
from scripts.benchmarks.device_runs import device_runs
from scripts.benchmarks.device_teacher import device_teacher
from scripts.benchmarks.dictionary import dictionary
from scripts.benchmarks.encoders import encoders
from scripts.benchmarks.fast_path import fast_path
from scripts.benchmarks.gradients import gradients
from scripts.benchmarks.interfaces import interfaces
from scripts.benchmarks.large import large_dictionaries, large_learning
from scripts.benchmarks.mnist_codes import mnist_codes
from scripts.benchmarks.pursuit import pursuit
from scripts.benchmarks.reading import reading
from scripts.benchmarks.recovery import recovery
from scripts.benchmarks.robust import robust
from scripts.benchmarks.tables import Table
from scripts.benchmarks.unmixing import unmixing
from scripts.benchmarks.workloads import Setting


def hardware(setting: Setting) -> Iterator[Table]:
    processor, versions = platform.processor() or platform.machine(), []
    with suppress(OSError):
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = names[0] if names else processor
    for name in "torch", "numba", "scikit-learn", "spams-bin":
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    card = torch.cuda.get_device_name(setting.device) if setting.device.type == "cuda" else "none"
    processor += f", {torch.backends.cpu.get_cpu_capability()}"
    row = processor, f"{torch.get_num_threads()} of {os.cpu_count()}", card, ", ".join(versions)
    yield Table("hardware", ["Processor", "Threads", "GPU", "Versions"], [row])


# Each yields tables, and plots as (name, figure).
SECTIONS: dict[str, Callable[[Setting], Iterator[Any]]] = {
    "hardware": hardware,
    "teacher": teacher.workloads,
    "single_rows": teacher.single_rows,
    "shapes": teacher.shapes,
    "options": teacher.options,
    "device_teacher": device_teacher,
    "unmixing": unmixing,
    "omp": pursuit,
    "large_dictionaries": large_dictionaries,
    "large_learning": large_learning,
    "gradients": gradients,
    "dictionary": dictionary,
    "encoders": encoders,
    "fast_path": fast_path,
    "autocast": default_encoder.autocast,
    "bfloat16_error": default_encoder.bfloat16_error,
    "training": default_encoder.training,
    "alpha_range": experiments.alpha_range,
    "joint_dictionary": experiments.joint_dictionary,
    "device_runs": device_runs,
    "device_estimates": device_estimates,
    "recovery": recovery,
    "mnist_codes": mnist_codes,
    "src_features": recognition.features,
    "src_coders": recognition.coders,
    "src_networks": networks.architectures,
    "src_galleries": networks.galleries,
    "src_speed": recognition.speed,
    "src_updates": recognition.updates,
    "rejection": rejection.rejection,
    "junk": rejection.junk,
    "src_calibration": rejection.calibration,
    "src_mnist": recognition.digits,
    "all_of_mnist": commands.all_of_mnist,
    "robust": robust,
    "convolution": convolution.convolution,
    "patch_helpers": convolution.patch_helpers,
    "denoising": denoising.one_level,
    "denoising_range": denoising.range_of_levels,
    "denoising_speed": denoising.speed,
    "denoising_commands": denoising.commands,
    "interfaces": interfaces,
    "reading": reading,
    "start_up": commands.start_up,
    "runs": commands.runs,
    "scaling": commands.scaling,
    "kills": commands.kills,
}
QUICK = "hardware teacher single_rows shapes options omp dictionary fast_path src_speed"
PROFILES = {"full": list(SECTIONS), "quick": QUICK.split()}
