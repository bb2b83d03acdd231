import os
import subprocess
import sys

SCRIPT = """
from napari_bpt_retrieval.engine.kernels import kernel

@kernel
def double(value):
    return 2 * value

print(double(21), len(double.stats.cache_hits))
"""


def test_a_cut_off_cache_file_only_costs_a_compilation(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run():
        command = [sys.executable, tmp_path / "script.py"]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout.split()

    assert run() == ["42", "0"]
    for file in (tmp_path / "cache").rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert run() == ["42", "0"]
    assert run() == ["42", "1"]


def test_an_edit_to_a_kernel_reaches_its_callers_in_other_files(tmp_path):
    header = "from napari_bpt_retrieval.engine.kernels import kernel\n"
    (tmp_path / "script.py").write_text(
        f"{header}from callee import value\n@kernel\ndef call(): return value()\nprint(call())"
    )
    for value in ("1", "22"):
        (tmp_path / "callee.py").write_text(f"{header}@kernel\ndef value(): return {value}")
        command = [sys.executable, tmp_path / "script.py"]
        assert subprocess.run(command, capture_output=True, text=True).stdout.split() == [value]
