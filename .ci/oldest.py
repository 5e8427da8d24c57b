"""Print the oldest version that setup.cfg allows of each package that users run, but for torch."""

import re
from configparser import ConfigParser
from pathlib import Path

setup = ConfigParser()
setup.read(Path(__file__).parents[1] / "setup.cfg")
extras = (setup["options.extras_require"][name] for name in ("edm4hep", "onnx", "sweep", "tables"))
needs = "\n".join([setup["options"]["install_requires"], *extras])
for name, version in re.findall(r"^([\w-]+)>=([\d.]+)", needs, re.MULTILINE):
    if name != "torch":
        print(f"{name}=={version}")
