"""Runs a project's own tests, as its author would."""

import subprocess
import sys


def run_pytest(project, *words, **options):
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "-p", "no:cacheprovider", "-p", "no:xdist", *words]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True, **options).stdout
