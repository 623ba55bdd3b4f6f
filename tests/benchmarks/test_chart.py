from xml.etree import ElementTree

import chart
import pytest
import report


def run_on(hardware, *rows):
    record = report.new(hardware=hardware, missing={})
    for file, device, name, peer, ratio in rows:
        record["results"].append(report.result(name, peer, ratio, file=file, device=device, seconds={}))
    return record


CPU = run_on(
    {"cpu": "Abacus"},
    ("activations_cpu", "cpu", "op/swiglu/bf16", "torch eager", 9),
    ("activations_cpu", "cpu", "op/swiglu/bf16", "torch.compile", 4),
    ("activations_cpu", "cpu", "op/residual_add/f32", "NumPy", 1),
    ("scaling", "cpu", "sort", "a tenth", 0.9),
    ("new_file", "cpu", "a $race$", "NumPy", 0.1),
)
GPU = run_on(
    {"cpu": "Another", "cuda": "Loom"},
    ("kernels_gpu", "cuda", "nbody", "CuPy 128", 0.5),
    ("kernels_gpu", "cuda", "mandelbrot", "CuPy 32x8", 2),
    ("webgpu", "webgpu", "sum f32", "our cuda backend", 0.8),
)


def shown(*reports):
    panels = chart.panels(reports)
    return {title: [(bar.label, bar.peers, round(bar.mean, 9)) for bar in bars] for title, bars in panels.items()}


def test_a_bar_is_the_mean_of_the_ratios_to_each_strongest_peer():
    assert shown(CPU, GPU) == {
        "GPU: Loom": [
            ("Stencil, fractal, N-body, histogram", ["CuPy"], 1),
            ("The webgpu backend", ["our cuda backend"], 0.8),
        ],
        "CPU: Abacus": [
            ("Elementwise ops and kernels", ["NumPy", "torch.compile"], 2),
            ("new_file a $race$", ["NumPy"], 0.1),
        ],
    }


def test_a_later_run_replaces_a_race_only_on_the_same_hardware():
    row = ("kernels_gpu", "cuda", "nbody", "CuPy 256", 8)
    assert shown(GPU, run_on({"cuda": "Loom"}, row))["GPU: Loom"][0][2] == 4
    assert [bars[0][2] for bars in shown(GPU, run_on({"cuda": "Mill"}, row)).values()] == [8, 1]


def test_a_mean_is_not_counted_as_a_race():
    mean = report.mean("geometric mean", GPU["results"][:1]) | {"file": "kernels_gpu", "device": "cuda"}
    assert shown(GPU | {"results": [*GPU["results"], mean]}) == shown(GPU)


def test_two_machines_make_one_picture(tmp_path):
    pytest.importorskip("matplotlib")
    report.save(CPU, tmp_path / "cpu.json")
    report.save(GPU, tmp_path / "gpu.json")
    chart.main([str(tmp_path / "cpu.json"), str(tmp_path / "gpu.json"), "-o", str(tmp_path / "chart.svg")])
    texts = {each.text for each in ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}text")}
    assert {"GPU: Loom", "CPU: Abacus", "2.00×", "0.10×", "NumPy, torch.compile", "new_file a $race$"} <= texts


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"format": 1}'])
def test_other_files_are_refused_by_name(tmp_path, capsys, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(SystemExit):
        chart.main([str(tmp_path / "other.json"), "-o", str(tmp_path / "chart.svg")])
    assert "other.json" in capsys.readouterr().err and not (tmp_path / "chart.svg").exists()
