"""The mean and deviation of pixels for a checkpoint that has no configuration, from open_clip's records."""

from collections.abc import Sequence

from skyshot.encoders.weights import Weights
from skyshot.support.errors import UsageError, unknown
from skyshot.support.progress import log

Normalisation = dict[str, Sequence[float]]

# What open_clip assumes, and trains with, where a configuration is silent.
OPENAI_PIXELS: Normalisation = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
}


def recorded_normalisation(weights: Weights) -> Normalisation:
    """That of the release that was named, or else the one that all releases of this kind share."""
    import open_clip

    kind, named = weights.config["architecture"], weights.config.get("release")
    tags = [tag for architecture, tag in open_clip.list_pretrained() if architecture == weights.architecture]
    records = {tag: open_clip.get_pretrained_cfg(weights.architecture, tag) for tag in tags}
    if named and named not in records:
        raise unknown(f"release of {weights.architecture}", named, records)
    alike = [tag for tag, record in records.items() if record.get("quick_gelu", False) == weights.quick_gelu]
    found = {
        tag: {key: tuple(records[tag].get(key, usual)) for key, usual in OPENAI_PIXELS.items()}
        for tag in ([named] if named else alike or tags)
    }
    first: Normalisation = dict(next(iter(found.values()), OPENAI_PIXELS))
    if any(each != first for each in found.values()):
        raise UsageError(
            f"The releases of {kind} normalise pixels in different ways, and a wrong guess would score "
            f"wrongly. Write {kind}:RELEASE={weights.file}, with the release that these weights descend "
            f"from: {', '.join(found)}."
        )
    if first != OPENAI_PIXELS:
        log.info(f"{kind} reads pixels with the mean {first['mean']} and the deviation {first['std']}.")
    return first
