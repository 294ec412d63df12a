"""The mark for tests that need a working sandbox."""

import shutil

import pytest

sandboxed = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
