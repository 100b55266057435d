import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from heads import features_of
from miniature import chip, make_backbone
from PIL import Image

from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.device import parallel_map
from skyshot.imagery.views import View
from skyshot.support import cache as cache_module
from skyshot.support.cache import Cache

PLAIN = View()


def embed(backbone, image, view=PLAIN, stored=True):
    return features_of(backbone, [image], view, stored).embedding


def test_an_image_is_encoded_once_whatever_file_holds_it(mini, tmp_path, monkeypatch):
    first = embed(mini, chip("river", 0))
    chip("river", 0).save(tmp_path / "copy.bmp")
    monkeypatch.setattr(ClipEncoder, "activations", lambda *_: pytest.fail("encoded again"))
    assert torch.equal(embed(mini, tmp_path / "copy.bmp"), first)


def test_never_returns_features_of_other_pixels_or_views(mini):
    pixels = np.array(chip("river", 0, (48, 32)))
    changed = pixels.copy()
    changed[10, 20, 0] ^= 128
    views = [
        View(),
        View(symmetry=1),
        View(crop=1),
        View(crop=2),
        View(crop=1, min_area=0.9),
        View(framing="centre"),
    ]
    cases = [(image, view) for image in (pixels, changed, pixels.reshape(48, 32, 3)) for view in views]
    for image, view in cases * 2:
        assert torch.equal(embed(mini, image, view), embed(mini, image, view, stored=False))


def test_never_returns_features_of_other_weights_under_the_same_name(tmp_path):
    image, seen = chip("river", 0), []
    for options in ({}, {"seed": 1}, {"seed": 1, "quick_gelu": False}):
        folder = make_backbone(tmp_path, **options)
        os.utime(tmp_path / "open_clip_model.safetensors", (0, 0))
        seen.append(embed(folder, image))
        assert torch.equal(seen[-1], embed(folder, image, stored=False))
    assert not torch.equal(seen[0], seen[1]) and not torch.equal(seen[1], seen[2])


def test_a_replaced_file_is_read_again(mini, tmp_path):
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", (0, 0))
        assert torch.equal(embed(mini, tmp_path / "a.bmp"), embed(mini, tmp_path / "a.bmp", stored=False))


def test_stays_within_its_limit_and_keeps_what_is_used(monkeypatch):
    monkeypatch.setenv("SKYSHOT_CACHE_GB", "0.001")
    monkeypatch.setattr(cache_module, "TOUCH_SECONDS", -1)
    cache = Cache()
    for number in range(40):
        cache.put({str(number): bytes(100_000)})
        assert dict(cache.get(["0"]))
    assert cache.usage() == (10, 1_000_000)
    assert cache.path.stat().st_size < 1_400_000
    assert sorted(dict(cache.get([str(number) for number in range(40)]))) == [0, *range(31, 40)]


def test_two_processes_share_it():
    script = (
        "from skyshot.support.cache import Cache\n"
        "for n in range(300):\n"
        "    Cache().put({str(n): str(n).encode() * 999})\n"
        "    assert dict(Cache().get([str(n)])) == {0: str(n).encode() * 999}\n"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [(b"", 0)] * 2
    assert Cache().usage()[0] == 300


def test_a_damaged_entry_is_not_returned():
    cache = Cache()
    cache.put({"key": b"A" * 500})
    cache.path.write_bytes(cache.path.read_bytes().replace(b"A" * 500, b"A" * 499 + b"B"))
    assert dict(cache.get(["key"])) == {}


def test_work_goes_on_past_a_broken_cache(mini, caplog):
    expected = embed(mini, chip("river", 0))
    Cache().path.write_bytes(b"not a database" * 100)
    assert torch.equal(embed(mini, chip("river", 0)), expected)
    assert "skyshot cache --clear" in caplog.text


def test_parallel_batches_keep_their_order_and_the_thread_count():
    torch.set_num_threads(2)
    results = list(parallel_map(lambda n: (n, torch.get_num_threads()), range(20), torch.device("cpu")))
    after = torch.get_num_threads()
    torch.set_num_threads(1)
    assert (results, after) == ([(n, 1) for n in range(20)], 2)
