"""Print the project's dependencies, so that an image can install them in a layer that source edits leave alone.

Usage: requirements.py PYPROJECT [--extra NAME]... [--without PACKAGE]...
"""

import argparse
import re
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    from pip._vendor import tomli as tomllib

parser = argparse.ArgumentParser()
parser.add_argument("pyproject", type=Path)
parser.add_argument("--extra", action="append", default=[])
parser.add_argument("--without", action="append", default=[])
arguments = parser.parse_args()

project = tomllib.loads(arguments.pyproject.read_text(encoding="utf-8"))["project"]
extras = [requirement for extra in arguments.extra for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    if re.split(r"[^\w.-]", requirement)[0] not in arguments.without:
        print(requirement)
