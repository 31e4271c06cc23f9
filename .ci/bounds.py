"""Print pip constraints that hold each requirement in pyproject.toml to its lower bound."""

import re
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = settings["project"]
groups = [settings["build-system"]["requires"], project["dependencies"]]
groups += project["optional-dependencies"].values()

for requirement in sorted({requirement for group in groups for requirement in group}):
    if bound := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        # The oldest NumPy has no wheel for a later Python, which therefore goes unconstrained.
        print(f'{bound[1]}=={bound[2]}; python_version < "3.13"')
