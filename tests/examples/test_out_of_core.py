import subprocess
import sys

import pytest
from support.repository import ROOT


@pytest.mark.sample(0)
def test_a_dask_cluster_runs_a_scripts_kernels_on_more_than_fits_a_worker():
    """The script checks `map_blocks` and `map_overlap` against NumPy. Its kernels are defined in `__main__`."""
    pytest.importorskip("distributed")
    script = ROOT / "examples" / "out_of_core.py"
    assert "448 MiB through workers of 400 MiB" in subprocess.check_output([sys.executable, script], text=True)
