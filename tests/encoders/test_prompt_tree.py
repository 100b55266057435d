"""The tree against open_clip's own padded computation."""

import open_clip
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from miniature import TEXT, make_backbone

from skyshot import SkyshotError
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.prompt_tree import Prompt, Slot
from skyshot.encoders.text import TextEncoder

WORDS = [
    "oil",
    "well",
    "gas",
    "field",
    "dense",
    "residential",
    "forêt",
    "港口",
    "река",
    "غابة",
    "3",
    "a-b",
    "!",
]
name = st.lists(st.sampled_from(WORDS) | st.text(min_size=1, max_size=2), min_size=1, max_size=4).map(
    " ".join
)
names = st.lists(name, min_size=1, max_size=40)
THOUSAND = [f"{WORDS[n % 13]} {WORDS[n // 13 % 13]} {WORDS[n // 169]}" for n in range(1000)]


@pytest.fixture(scope="module")
def reference(mini):
    return open_clip.create_model(f"local-dir:{mini}").eval().requires_grad_(False)


@pytest.fixture
def backbone(mini):
    return open_backbone(mini)


@given(names)
@example(["forest"])
@example(["oil well", "oil well", "oil", "oil well field"])
@example(THOUSAND)
def test_features_equal_encode_text(backbone, reference, names):
    texts = [f"a photo of {name}." for name in names]
    ours = TextEncoder(backbone).tree([Prompt([text], text) for text in texts])()[0]
    torch.testing.assert_close(ours, reference.encode_text(open_clip.tokenize(texts)), atol=1e-4, rtol=0)


@given(names, st.booleans())
@example(["forest"], False)
@example(["oil well", "oil well"], True)
@example(THOUSAND, False)
def test_gradients_equal_the_padded_computation(backbone, reference, names, own_context):
    torch.manual_seed(0)
    slots = [[3 * n * own_context + m for m in range(3)] for n in range(len(names))]
    learned = (0.02 * torch.randn(2, slots[-1][-1] + 1, 32)).requires_grad_()
    weights = torch.randn(2, len(names), 64) / len(names)
    prompts = [Prompt([*map(Slot, own), f"{name}."], name) for own, name in zip(slots, names, strict=True)]
    ours = TextEncoder(backbone).tree(prompts)(learned)

    def insert(context):
        def hook(module, inputs, words):
            return torch.cat([words[:, :1], context[torch.tensor(slots)], words[:, 4:]], dim=1)

        with reference.token_embedding.register_forward_hook(hook):
            return reference.encode_text(open_clip.tokenize([f"X X X {name}." for name in names]))

    padded = torch.stack([insert(context) for context in learned])
    torch.testing.assert_close(ours, padded, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad((features * weights).sum(), learned)[0] for features in (ours, padded)]
    assert gradients[1].abs().max() > 1e-2
    torch.testing.assert_close(*gradients, atol=1e-4 * gradients[1].abs().max().item(), rtol=0)


def test_a_shared_start_is_computed_once(backbone):
    tree = TextEncoder(backbone).tree(
        [Prompt([f"a photo of {word}"], word) for word in ("oil", "gas", "oil")]
    )
    assert tree.nodes == 1 + 3 + 2 * 2


def test_the_longest_prompt_fits_and_a_longer_one_is_refused_by_name(backbone):
    assert TextEncoder(backbone).tree([Prompt(["oil " * 75], "WB2")]).nodes == 77
    with pytest.raises(SkyshotError, match="'WB2' is too long: 78 tokens"):
        TextEncoder(backbone).tree([Prompt([Slot(0), "oil " * 75], "WB2")])


def test_a_name_cannot_end_the_prompt_early(backbone):
    with pytest.raises(SkyshotError, match="'odd'"):
        TextEncoder(backbone).tree([Prompt(["oil <end_of_text> gas"], "odd")])


def test_a_tower_that_looks_both_ways_runs_as_published(tmp_path):
    folder = make_backbone(tmp_path, text={**TEXT, "no_causal_mask": True, "pool_type": "last"})
    backbone, reference = open_backbone(folder), open_clip.create_model(f"local-dir:{folder}").eval()
    expected = reference.encode_text(open_clip.tokenize(["a river"]), normalize=True)
    torch.testing.assert_close(TextEncoder(backbone).features([("a river", "river")]), expected)
    with pytest.raises(SkyshotError, match="'long' is too long"):
        TextEncoder(backbone).features([("oil " * 80, "long")])
    with pytest.raises(SkyshotError, match="causal"):
        TextEncoder(backbone).tree([Prompt(["a river"], "river")])
