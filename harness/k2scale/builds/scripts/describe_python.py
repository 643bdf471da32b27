"""Print what an interpreter is and where it finds packages, without importing any."""

import importlib.util
import json
import os
import platform
import sys

if __name__ == "__main__":
    extension = importlib.util.find_spec("_k2")
    standard_library = os.path.dirname(os.__file__)  # noqa: PTH120
    standard = (standard_library, standard_library + "/lib-dynload")
    description = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "folders": [folder for folder in sys.path[1:] if folder not in standard],
        "k2_extension": extension and extension.origin,
    }
    print("\n" + json.dumps(description))
