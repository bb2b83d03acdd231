"""A library, a model or a GPU that fails is named, with its cure."""

import http.server
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from image_files import disc_field, write
from index_helpers import python_command, run

from napari_bpt_retrieval import Collection, ImageFolder, IndexSettings, set_device
from napari_bpt_retrieval.engine import libraries
from napari_bpt_retrieval.engine.models import Dinov2, devices, gpu_failures, on_device
from napari_bpt_retrieval.errors import MissingExtraError, SettingsError
from napari_bpt_retrieval.installing import install_command

FIELD = disc_field(0, side=64)[0]


def put_first(monkeypatch, site, module, code, version):
    """Let a stand-in be the library that an import finds."""
    (site / f"{module}-{version}.dist-info").mkdir(parents=True)
    (site / f"{module}-{version}.dist-info/METADATA").write_text(
        f"Name: {module}\nVersion: {version}\n"
    )
    (site / f"{module}.py").write_text(code)
    monkeypatch.syspath_prepend(site)
    for name in (module, "napari_bpt_retrieval.engine.images.readers.mrc"):
        monkeypatch.delitem(sys.modules, name, raising=False)


@pytest.mark.parametrize(
    ("code", "version", "told"),
    [
        ("raise ImportError('DLL load failed')", "9", r"(DLL load failed). Run: "),
        ("raise ValueError('dtype size changed')", "9", "--force-reinstall"),
        ("import a_lost_dependency", "9", "a_lost_dependency"),
        ("", "0.1", "but 0.1 is installed. Run: "),
    ],
)
def test_a_sound_file_is_taken_in_once_its_library_is_mended(
    tmp_path, monkeypatch, code, version, told
):
    import mrcfile

    (folder := tmp_path / "images").mkdir()
    write(folder / "a.tif", FIELD)
    mrcfile.write(folder / "b.mrc", FIELD)
    with monkeypatch.context() as patch:
        put_first(patch, tmp_path / "site", "mrcfile", code, version)
        reason = Collection.build(folder).skipped["b.mrc"]
    assert told in reason
    assert 'install "mrcfile>=' in reason
    assert "damaged" not in reason
    assert Collection.build(folder).skipped == {}


def test_a_codec_that_does_not_load_marks_no_file_as_damaged(tmp_path, monkeypatch):
    def lost(*_, **__):
        raise ImportError("DLL load failed", name="imagecodecs._png")

    write(tmp_path / "a.tif", FIELD)
    write(tmp_path / "b.png", FIELD)
    with monkeypatch.context() as patch:
        patch.setattr("imagecodecs.png_decode", lost)
        assert 'install "imagecodecs>=' in Collection.build(tmp_path).skipped["b.png"]
    assert Collection.build(tmp_path).skipped == {}


@pytest.mark.parametrize(
    ("installer", "command"),
    [
        ("pip", '/env/python -m pip install "torch>=2.6"'),
        ("uv", 'uv pip install "torch>=2.6" --python /env/python'),
        ("conda", 'conda install "pytorch>=2.6" --channel conda-forge --prefix "/my env"'),
    ],
)
def test_the_command_suits_the_program_that_installed_the_plugin(monkeypatch, installer, command):
    monkeypatch.setattr(libraries, "_read_installer", lambda: installer)
    monkeypatch.setattr(sys, "executable", "/env/python")
    monkeypatch.setattr(sys, "prefix", "/my env")
    assert install_command(["torch>=2.6"]) == command


def test_an_old_transformers_is_named_before_anything_is_downloaded(tmp_path, monkeypatch):
    write(tmp_path / "a.tif", FIELD)
    put_first(monkeypatch, tmp_path / ".site", "transformers", "", "4.46.3")
    missing = ImageFolder(tmp_path).estimate(IndexSettings("learned")).missing_packages
    assert missing[-1].startswith("transformers>=5")
    with pytest.raises(MissingExtraError, match=r'4\.46\.3 is installed. Run: .*"transformers>=5'):
        Dinov2("any other name").load()


def test_a_proxy_that_refuses_is_told_in_a_sentence(tmp_path):
    pytest.importorskip("transformers")

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(407)

    code = """
        from napari_bpt_retrieval import RetrievalError
        from napari_bpt_retrieval.engine.models import Dinov2
        try:
            Dinov2(Dinov2.default_name).load()
        except RetrievalError as error:
            print(error)
    """
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        here = f"127.0.0.1:{server.server_port}"  # the hub too, so that nothing leaves this test
        settings = {
            "https_proxy": f"http://{here}",
            "no_proxy": "",
            "HF_ENDPOINT": f"https://{here}",
        }
        settings |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        told = run(python_command(code), **settings | {k.upper(): v for k, v in settings.items()})
        server.shutdown()
    assert told.startswith("Cannot download the model facebook/dinov2-small (ProxyError: 407")


@pytest.fixture
def model(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_weights_that_are_cut_off_are_named(model):
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-999])
    with pytest.raises(MissingExtraError, match=r"model is damaged or cut off .* Copy it again"):
        Dinov2(str(model)).load()


@pytest.fixture
def offer_gpu(monkeypatch):
    """Makes PyTorch say that it has this GPU and no other."""
    torch = pytest.importorskip("torch")
    monkeypatch.setenv(devices.DEVICE_VARIABLE, "auto")
    monkeypatch.setattr(devices, "_failures", {})
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)

    def offer(name):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: name == "cuda")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: name == "mps")

    return offer


def test_the_processor_takes_over_from_a_full_gpu(offer_gpu, model, monkeypatch, caplog):
    import torch

    def to(module, device, dtype, move=torch.nn.Module.to):
        if device == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")
        return move(module, device, dtype)

    offer_gpu("cuda")
    monkeypatch.setattr(torch.nn.Module, "to", to)
    for _ in range(2):
        features = Dinov2(str(model)).patch_features(np.ones((28, 28, 3), np.float32), (2, 2))
        assert features.shape == (2, 2, 16)
    told = "The GPU (cuda) cannot be used (CUDA out of memory), so the processor takes over."
    assert gpu_failures() == caplog.messages == [told]


def test_a_setting_chooses_the_device(offer_gpu):
    offer_gpu("cuda")
    for setting, used in [("auto", "cuda"), ("CPU", "cpu"), ("cuda:1", "cuda:1")]:
        set_device(setting)
        assert on_device(lambda device: device.name) == used
    with pytest.raises(SettingsError, match="no device 'gpu'"):
        set_device("gpu")
    set_device("mps")
    with pytest.raises(SettingsError, match="finds no mps device"):
        on_device(lambda device: None)


@pytest.mark.parametrize(("gpu", "overlaps"), [("mps", False), ("cuda", True)])
def test_only_calls_to_apples_gpu_take_turns(offer_gpu, gpu, overlaps):
    offer_gpu(gpu)
    entered = threading.Event()
    with ThreadPoolExecutor(1) as other:

        def first(device):
            other.submit(on_device, lambda device: entered.set())
            return entered.wait(120 if overlaps else 0.3)

        assert on_device(first) == overlaps
    assert entered.is_set()
