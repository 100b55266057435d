"""Heads and features without a model around them."""

from skyshot.encoders.image import EncoderSpec
from skyshot.encoders.opening import open_encoder
from skyshot.features.extractor import Extractor
from skyshot.features.features import Features
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.views import View
from skyshot.model.recipe import Recipe

PLAIN = View()


def new_head(classes, *recipe):
    chosen = Recipe(*recipe)
    return chosen.new_head(chosen.extractor(Display()), classes)


def features_of(spec, images, view=PLAIN, stored=True):
    """`spec` may be only a backbone's name."""
    encoder = open_encoder(spec if isinstance(spec, EncoderSpec) else EncoderSpec(spec))
    chips = [each if isinstance(each, Chip) else Chip(each) for each in images]
    return Extractor([encoder], Display(), ("embedding", "layers"))([(chip, view) for chip in chips], stored)


def embedded(embedding):
    return Features([{"embedding": embedding}])
