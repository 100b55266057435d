"""What makes each baseline that method. Most are checked against open_clip's own towers."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from heads import embedded, features_of, new_head
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from skyshot import Classifier, UsageError
from skyshot.datasets.classes import parse_classes
from skyshot.datasets.layouts import open_dataset
from skyshot.methods import METHODS
from skyshot.methods.baselines import linear_probe
from skyshot.methods.baselines.applenet import redundancy_loss
from skyshot.methods.baselines.prograd import without_conflict

CLASSES = parse_classes("forest,storage_tank")
PIXELS = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def build(mini):
    return lambda method, **settings: new_head(CLASSES, method, mini, settings)


@pytest.fixture
def features(mini, chips):
    return features_of(mini, open_dataset(chips).test.chips[::4])


def clip_text(method, *texts):
    return method.space.text.backbone.clip.encode_text(
        method.space.text.tokenizer(list(texts)), normalize=True
    )


def clip_logits(method, features, template):
    text = clip_text(method, *(template.format(each.name) for each in CLASSES))
    return 100 * F.normalize(features.embedding, dim=-1) @ text.T


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("position", "template"),
    [("end", "a photo of a {}."), ("middle", "a photo {} of a."), ("front", "{} a photo of a.")],
)
def test_coop_puts_the_name_where_asked(build, features, position, template):
    method = build("coop", context="a photo of a", context_tokens=4, position=position)
    close(method.scorer(CLASSES)(features), clip_logits(method, features, template))


def test_a_class_specific_context_serves_its_own_class_alone(build, features):
    method = build("coop", class_specific=True, context_tokens=3)
    (gradient,) = torch.autograd.grad(method.scorer(CLASSES[::-1])(features)[:, 0].sum(), method.context)
    assert gradient.any(dim=1).tolist() == [False] * 3 + [True] * 3
    with pytest.raises(UsageError, match="cannot score new classes"):
        method.scorer(parse_classes("forest,quarry"))


def test_epochs_follow_the_papers_rules():
    coop, lora = METHODS["coop"].settings_class(), METHODS["clip-lora"].settings_class()
    assert [coop.for_data([0, 1] * shots).epochs for shots in (1, 2, 4, 8, 16)] == [50, 100, 100, 200, 200]
    lora = lora.for_data(list(range(10)) * 16)
    assert 5 * lora.epochs == 8000
    assert [lora.rate(epoch) for epoch in (0, 800, 1600)] == pytest.approx([2e-4, 1.005e-4, 1e-6])


def test_cocoop_adds_one_shift_to_every_token(build, features):
    method, coop = build("cocoop"), build("coop", context_tokens=4)
    logits = method.scorer(CLASSES)(features)
    for row, embedding in enumerate(features.embedding):
        coop.context.data = method.context + method.meta_net(embedding / embedding.norm())
        close(logits[row], coop.scorer(CLASSES)(features)[row])


def test_clip_adapter_blends_three_fifths_into_the_raw_feature(build, features):
    method, x = build("clip-adapter"), features.embedding
    down, up = method.state_dict().values()
    blended = embedded(0.4 * x + 0.6 * ((x @ down.T).relu() @ up.T).relu())
    assert down.shape == (16, 64)
    close(method.scorer(CLASSES)(features), clip_logits(method, blended, "a centered satellite photo of {}."))


@given(st.integers(0, 10_000))
def test_a_prograd_step_never_opposes_zero_shot_and_is_otherwise_unchanged(seed):
    own, general = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(seed))
    step = without_conflict(own, general, 1)
    if (own * general).sum() >= 0:
        assert torch.equal(step, own)
    else:
        assert (step * general).sum() == pytest.approx(0, abs=1e-5)
        assert F.cosine_similarity((step - own).flatten(), general.flatten(), dim=0) == pytest.approx(
            1, abs=1e-3
        )


def test_prograd_takes_coops_step_less_the_conflict(build, features):
    def gradient(method, targets):
        return torch.autograd.grad(method.loss()(features, targets), method.context)[0]

    method, coop = build("prograd"), build("coop")
    assert method.context.any(dim=1).tolist() == [False] * 11 + [True] * 5
    coop.load_state_dict(method.state_dict())
    general = gradient(
        coop, clip_logits(method, features, "a centered satellite photo of {}.").softmax(dim=1)
    )
    conflicts = []
    for targets in (torch.zeros(5).long(), torch.ones(5).long()):
        own = gradient(coop, targets)
        conflicts.append(bool((own * general).sum() < 0))
        close(gradient(method, targets), without_conflict(own, general, 1))
    assert any(conflicts)


def test_kgcoop_adds_eight_times_the_cosine_distance(build, features):
    method, targets = build("kgcoop"), torch.tensor([0, 1, 1, 0, 1])
    learned, fixed = (
        clip_text(method, f"{phrase} forest.", f"{phrase} storage tank.")
        for phrase in ("a photo of a", "a centered satellite photo of")
    )
    expected = F.cross_entropy(clip_logits(method, features, "a photo of a {}."), targets)
    close(method.loss()(features, targets), expected + 8 * (1 - (learned * fixed).sum(dim=1).mean()))


def test_maple_equals_open_clip_with_prompts_written_into_its_blocks(build):
    method = build("maple", depth=2)
    clip, (first, second) = copy.deepcopy(method.space.text.backbone.clip), method.text_prompts

    def splice(module, change):
        module.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:]))

    def batch(prompt, x):
        return prompt.expand(len(x), -1, -1)

    splice(clip.visual.ln_pre, lambda x: torch.cat([x, batch(method.couplings[0](first), x)], dim=1))
    splice(
        clip.visual.transformer.resblocks[1],
        lambda x: torch.cat([x[:, :-2], batch(method.couplings[1](second), x)], dim=1),
    )
    splice(clip.transformer.resblocks[1], lambda x: torch.cat([x[:, :1], batch(second, x), x[:, 3:]], dim=1))
    close(method.embed(PIXELS), clip.encode_image(PIXELS))
    tokens = method.space.text.tokenizer(["a photo of a forest.", "a photo of a storage tank."])
    close(method.text_features(method.prompts(CLASSES)), clip.encode_text(tokens))


def test_lora_equals_open_clip_with_the_updates_merged(build):
    method = build("clip-lora")
    clip = copy.deepcopy(method.space.text.backbone.clip)
    close(method.embed(PIXELS), clip.encode_image(PIXELS))
    for tower, updates in (
        (clip.transformer, method.text_updates),
        (clip.visual.transformer, method.image_updates),
    ):
        for block, update in zip(tower.resblocks, updates, strict=True):
            update.up.data.normal_(generator=torch.Generator().manual_seed(0))
            block.attn.in_proj_weight += (update.down @ update.up).mT.flatten(0, 1).detach() / 2**0.5
    close(method.embed(PIXELS), clip.encode_image(PIXELS))
    tokens = method.space.text.tokenizer(["a photo of a forest.", "a photo of a storage tank."])
    close(method.text_features(method.prompts(CLASSES)), clip.encode_text(tokens))


def test_on_real_weights_maple_and_lora_have_their_published_sizes():
    sizes = [sum(map(torch.numel, new_head(CLASSES, name).parameters())) for name in ("maple", "clip-lora")]
    assert sizes == [3_555_072, 184_320]


@pytest.mark.parametrize(("method", "statistics"), [("applenet", {"mean"}), ("stylip", {"mean", "std"})])
def test_the_prompt_reads_every_block(build, features, method, statistics):
    method, layers = build(method), features.outputs[0]["layers"].requires_grad_()
    for projector in getattr(method, "styles", ()):
        projector.data += 1
    (gradient,) = torch.autograd.grad(method.contexts(features).square().sum(), layers)
    pieces = method.space.layouts[0].pieces
    parts = gradient.split([piece.width for piece in pieces], dim=1)
    assert [bool(part.any()) for part in parts] == [piece.statistic in statistics for piece in pieces]


def test_applenets_redundancy_is_the_mean_correlation_between_tokens():
    contexts = torch.randn(2, 4, 9, generator=torch.Generator().manual_seed(0))
    expected = np.mean([abs(np.corrcoef(each))[~np.eye(4, dtype=bool)] for each in contexts.numpy()])
    assert redundancy_loss(contexts).item() == pytest.approx(expected, rel=1e-5)
    assert redundancy_loss(contexts[:, :1]) == 0


def test_stylip_starts_as_its_phrase_with_one_token_a_block(build, features):
    method = build("stylip")
    close(method.scorer(CLASSES)(features), clip_logits(method, features, "photo of a {}."))


@pytest.mark.parametrize("method", ["erm", "linear-probe"])
def test_a_closed_set_method_reads_no_names(mini, chips, method):
    images = sorted((chips / "train").glob("*/*"))
    by_name, by_number = (
        Classifier(method, backbone=mini).fit(images, labels).predict_proba(chips / "test")
        for labels in ([each.parent.name for each in images], np.repeat(range(4), 6))
    )
    np.testing.assert_array_equal(by_name, by_number)


@pytest.mark.parametrize(("done", "strength"), [(0, 0), (0.1, 0.4621), (1, 0.9999)])
def test_danns_projection_climbs_the_loss_that_its_critic_descends(build, features, done, strength):
    method, targets = build("dann"), torch.tensor([0, 1, 1, 0, 1])
    method.pool, method.done = embedded(-features.embedding[:1]), done
    source, target = method.representation(features), method.representation(method.pool)
    domain = sum(
        F.binary_cross_entropy_with_logits(method.critic(x), torch.full((len(x), 1), truth))
        for x, truth in ((source, 1.0), (target, 0.0))
    )
    labelled, loss = F.cross_entropy(method.head(source), targets), method.loss()(features, targets)
    for tensor, expected in (
        (method.projection[0].bias, labelled - strength * domain),
        (method.critic[-1].bias, domain),
    ):
        ours, theirs = (torch.autograd.grad(each, tensor, retain_graph=True) for each in (loss, expected))
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-3)


def test_dann_needs_unlabelled_images_and_remembers_them(mini, chips):
    model = Classifier("dann", backbone=mini, settings={"epochs": 1}).fit(chips, unlabelled=chips / "test")
    assert model.evaluate(chips)["seen_unlabelled"] == 20
    with pytest.raises(UsageError, match="`unlabelled=`"):
        Classifier("dann", backbone=mini).fit(chips)


@pytest.mark.parametrize("count", [12, 24])
def test_the_linear_probe_is_scikit_learns_regression(mini, chips, count):
    data = open_dataset(chips).train.take(range(count))
    images = [chip.source for chip in data.chips]
    model = Classifier("linear-probe", backbone=mini, settings={"c": 0.5}).fit(images, data.targets)
    x = features_of(mini, data.chips).embedding.double()
    expected = LogisticRegression(alpha=2).fit(x, data.targets).predict_proba(x)
    np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-4)


def test_cross_validation_penalises_noise_and_not_signal():
    y = np.arange(40) % 2
    noise, folds = np.random.default_rng(0).normal(size=(40, 30)), np.arange(40) // 10
    assert (
        linear_probe._cross_validated_c(noise, y, folds)
        < 0.3
        < 3
        < linear_probe._cross_validated_c(noise + 3 * y[:, None], y, folds)
    )


def test_tip_adapter_is_its_formula(mini, chips, features):
    settings = {"alpha": 3, "beta": 5, "views": 1}
    model = Classifier("tip-adapter", backbone=mini, classes=CLASSES, settings=settings).fit(chips)
    method, shots = model.model_.head, open_dataset(chips).train.among(CLASSES)
    keys = F.normalize(features_of(mini, shots.chips).embedding, dim=1)
    affinity = torch.exp(-5 * (1 - F.normalize(features.embedding, dim=1) @ keys.T))
    expected = clip_logits(method, features, "a centered satellite photo of {}.") + 3 * affinity.view(
        -1, 2, 6
    ).sum(dim=2)
    close(method.scorer(CLASSES)(features), expected)


@pytest.mark.parametrize("method", ["linear-probe", "tip-adapter"])
def test_one_shot_needs_no_validation_images(mini, chips, method):
    settings = {"template": "a photo of a {}."} if method == "tip-adapter" else {}
    assert (
        Classifier(method, backbone=mini, shots=1, settings=settings).fit(chips).evaluate(chips)["accuracy"]
        > 90
    )
