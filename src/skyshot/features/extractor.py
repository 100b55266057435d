"""Turns chips into features with a list of encoders, through the store."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skyshot.encoders.arithmetic import without_int8
from skyshot.encoders.device import batch_size, parallel_map
from skyshot.encoders.image import ImageEncoder, Output
from skyshot.encoders.precision import precision
from skyshot.features.features import Features, Rows, name_encoders
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.views import View
from skyshot.support.cache import Cache
from skyshot.support.progress import progress

Picture = tuple[Chip, View]
Encoded = dict[Output, np.ndarray]


@dataclass(frozen=True)
class Extractor:
    encoders: Sequence[ImageEncoder]
    display: Display
    outputs: Sequence[Output] = ("embedding",)
    """What is wanted of each encoder."""
    in_float32: bool = False
    """Whether it keeps to float32, whatever precision the run asks for."""

    @property
    def device(self) -> torch.device:
        return self.encoders[0].device

    @property
    def key(self) -> str:
        """Extractors with equal keys give equal features."""
        with self._precision():
            return "".join(encoder.cache_key("", str(self.display)) for encoder in self.encoders)

    def load(self) -> None:
        """Build the networks now, so that threads do not each start to."""
        for encoder in self.encoders:
            _ = encoder.preprocessing, encoder.layout

    def __call__(self, pictures: Sequence[Picture], stored: bool = True) -> Features:
        """Features on the CPU, one row a picture. With `stored`, the store is read and added to."""
        if "pixels" in self.outputs:
            return Features([{"pixels": torch.from_numpy(each)} for each in self._render(pictures)])
        tables: list[Encoded] = [
            {name: np.empty((len(pictures), each.layout.width_of(name)), np.float32) for name in self.outputs}
            for each in self.encoders
        ]
        keys = [self._content_key(*picture) for picture in pictures]
        with self._precision():
            lacking = [
                self._fetch(encoder, keys, table) if stored else set(keys)
                for encoder, table in zip(self.encoders, tables, strict=True)
            ]
            if any(lacking):
                self._compute(pictures, keys, lacking, tables, stored)
        outputs = [{name: torch.from_numpy(rows) for name, rows in each.items()} for each in tables]
        return Features(outputs, name_encoders(self.encoders))

    def run(self, pixels: Sequence[Tensor]) -> Features:
        """Features from each encoder's own pictures on its device, in operations that can be exported."""
        if "pixels" in self.outputs:
            return Features([{"pixels": each} for each in pixels])
        outputs = [encoder.run(each) for encoder, each in zip(self.encoders, pixels, strict=True)]
        return Features(outputs, name_encoders(self.encoders)).to("cpu")

    def _precision(self) -> AbstractContextManager[None]:
        if self.in_float32:
            return precision("float32")
        return nullcontext() if "layers" in self.outputs else without_int8(self.device)

    def _content_key(self, chip: Chip, view: View) -> str:
        summary = chip.summary
        return f"{summary.digest}/{self.display}/{view.key(summary.width == summary.height)}"

    def _render(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        """Each encoder's batch of uint8 pixels."""
        shown = {chip: chip.picture(self.display) for chip in {chip for chip, _ in pictures}}
        sizes = [encoder.preprocessing.size for encoder in self.encoders]
        batches = {
            size: np.stack([view.render(shown[chip], size) for chip, view in pictures]) for size in set(sizes)
        }
        return [batches[size] for size in sizes]

    def _fetch(self, encoder: ImageEncoder, keys: Sequence[str], table: Encoded) -> set[str]:
        """Fill in the rows that the store has, and return the keys of the others."""
        cache, found = Cache(), np.zeros(len(keys), int)
        for name, rows in table.items():
            for position, value in cache.get([encoder.cache_key(name, key) for key in keys]):
                rows[position] = np.frombuffer(value, np.float32)
                found[position] += 1
        return {keys[position] for position in np.flatnonzero(found < len(table)).tolist()}

    def _compute(
        self,
        pictures: Sequence[Picture],
        keys: Sequence[str],
        lacking: Sequence[set[str]],
        tables: Sequence[Encoded],
        stored: bool,
    ) -> None:
        """Fill in the rows that each encoder lacks. Pictures with equal keys are encoded once."""
        positions: dict[str, list[int]] = {}
        for position, key in enumerate(keys):
            if any(key in each for each in lacking):
                positions.setdefault(key, []).append(position)
        todo, step, cache = list(positions), batch_size(self.device), Cache()
        batches = [todo[start : start + step] for start in range(0, len(todo), step)]

        def encode(batch: list[str]) -> list[Encoded | None]:
            rendered = self._render([pictures[positions[key][0]] for key in batch])
            work = zip(self.encoders, rendered, lacking, strict=True)
            return [
                None if own.isdisjoint(batch) else encoder.encode(pixels) for encoder, pixels, own in work
            ]

        self.load()
        with progress("Encoding images", len(todo)) as advance:
            for results, batch in zip(parallel_map(encode, batches, self.device), batches, strict=True):
                entries = {}
                for encoder, table, encoded in zip(self.encoders, tables, results, strict=True):
                    # Every output is stored, so that another method finds its own already there.
                    for name, rows in (encoded or {}).items():
                        for key, row in zip(batch, rows, strict=True):
                            entries[encoder.cache_key(name, key)] = row.tobytes()
                            if name in table:
                                table[name][positions[key]] = row
                if stored:
                    cache.put(entries)
                advance(len(batch))


@dataclass(frozen=True)
class LazyFeatures:
    """The features of every chip in the first view, then in the second, and so on, made on demand."""

    extractor: Extractor
    chips: Sequence[Chip]
    views: Sequence[View]
    stored: bool = True

    def __len__(self) -> int:
        return len(self.views) * len(self.chips)

    def __getitem__(self, rows: Rows) -> Features:
        chosen = range(len(self))[rows] if isinstance(rows, slice) else map(int, rows)
        places = (divmod(row, len(self.chips)) for row in chosen)
        return self.extractor([(self.chips[chip], self.views[view]) for view, chip in places], self.stored)
