"""A real GPU if the machine has one, and otherwise Numba's simulator."""

import os
import pickle
import pkgutil
import shutil
import sys
from types import SimpleNamespace

import numpy as np
from numba.core import config

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "0" if shutil.which("nvidia-smi") else "1")
config.reload_config()  # in case Numba is imported already
IS_SIMULATED = bool(config.ENABLE_CUDASIM)


class _Simulated(np.ndarray):
    """What a CuPy array looks like, where the simulator's memory is the host's."""

    __cuda_array_interface__ = np.ndarray.__array_interface__


def gpu_array(array):
    from fastboost.jit.gpu import xp

    return array.view(_Simulated) if IS_SIMULATED else xp.asarray(array)


def compile_launches(path):
    """Build, for a real GPU, each pickled (module, function, argument types). None is needed."""
    from numba.cuda import dispatcher

    from fastboost.backends.cuda.prediction import transform_on_gpu
    from fastboost.backends.cuda.scores import loss_on_gpu

    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
    with open(path, "rb") as file:
        for module, name, kind in pickle.load(file):
            found = pkgutil.resolve_name(f"{module}:{name.partition('.')[0]}")
            on_gpu = transform_on_gpu if ".features." in module else loss_on_gpu
            kernel = on_gpu(found) if "." in name else found
            entry, cubin = kernel.machine_code(kind, (9, 0))
            assert cubin.startswith(b"\x7fELF")
            print(name, len(cubin), bool(entry), flush=True)


if __name__ == "__main__":
    compile_launches(sys.argv[1])
