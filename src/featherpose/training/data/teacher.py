"""A teacher's raw predictions for pictures, each made once and kept in a cache keyed by content."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock

from featherpose.errors import FeatherposeError
from featherpose.files import naming
from featherpose.geometry import Array, Size, box_length
from featherpose.inference.cropping import Cropper, batches
from featherpose.inference.pipeline import Pipeline
from featherpose.model import MAX_PEOPLE, read_for_prediction
from featherpose.progress import progress_bar, say
from featherpose.threads import in_order
from featherpose.training.data.workers import parallel_map

_CHUNK = 32  # pictures whose crops go through the network together
_MOST_CROPS = 128
_LEAST_SIDE = 40  # pixels; a smaller person's points would be guesses


class Query(NamedTuple):
    path: Path
    boxes: Array | None  # (N, 4) whose points are wanted, or None for whomever the teacher finds


class Answer(NamedTuple):
    size: Size
    boxes: Array  # (N, 4)
    scores: Array  # (N,)
    points: Array  # (N, K, 3) x, y and a score, which is NaN if the teacher did not look


class Teacher:
    """With no pipeline, it only checks that each picture can be read."""

    def __init__(
        self, pipeline: Pipeline | None, files: Sequence[Path], cache: Path, flip_test: bool = False
    ) -> None:
        self.pipeline, self.cache, self._flip_test = pipeline, cache, flip_test
        self._top_down = pipeline.stages.get("top-down") if pipeline else None
        self._count = len(pipeline.manifest.skeleton) if pipeline else 0
        self._identity = hashlib.sha256()
        for file in files:
            self._identity.update(file.read_bytes())

    def answer(self, queries: Sequence[Query], workers: int, shown: bool) -> list[Answer | None]:
        """None stands for a picture that cannot be read, which is named."""
        with naming(self.cache):
            self.cache.mkdir(parents=True, exist_ok=True)
        try:
            # A run that shares the cache waits here, and then finds its labels made.
            with (
                FileLock(self.cache / "labels.lock"),
                closing(sqlite3.connect(self.cache / "labels.sqlite")) as database,
            ):
                return self._answer(database, queries, workers, shown)
        except sqlite3.Error as error:
            raise FeatherposeError(f"{self.cache}: cannot use the label cache ({error})") from error

    def _answer(
        self, database: sqlite3.Connection, queries: Sequence[Query], workers: int, shown: bool
    ) -> list[Answer | None]:
        database.execute(
            "CREATE TABLE IF NOT EXISTS answers (key PRIMARY KEY, width, height, rows)"
        )
        keys = list(map(self._key, queries))
        stored = {key: rest for key, *rest in database.execute("SELECT * FROM answers")}
        missing = {
            key: query for key, query in zip(keys, queries, strict=True) if key not in stored
        }
        with progress_bar("labelling", len(missing), shown) as show:
            answers = self._predict(list(missing.values()), workers)
            for done, (key, answer) in enumerate(zip(missing, answers, strict=True), 1):
                show(done, f"{done:,} pictures")
                if isinstance(answer, str):
                    if shown:
                        say(f"passing over {answer}")
                    continue
                size, boxes, scores, points = answer
                rows = np.column_stack([boxes, scores, points.reshape(len(boxes), 3 * self._count)])
                stored[key] = [*size, rows.astype("<f4").tobytes()]
                database.execute("REPLACE INTO answers VALUES (?, ?, ?, ?)", (key, *stored[key]))
                if done % 500 == 0:
                    database.commit()
        database.commit()
        return [self._unpacked(*stored[key]) if key in stored else None for key in keys]

    def _key(self, query: Query) -> bytes:
        key = self._identity.copy()
        key.update(b"?" if query.boxes is None else query.boxes.astype("<f4").tobytes())
        try:
            key.update(query.path.read_bytes())
        except OSError:  # reading it as a picture will say why
            key.update(bytes(query.path))
        return key.digest()[:16]

    def _unpacked(self, width: int, height: int, content: bytes) -> Answer:
        rows = np.frombuffer(content, "<f4").reshape(-1, 5 + 3 * self._count)
        points = rows[:, 5:].reshape(len(rows), self._count, 3)
        return Answer((width, height), rows[:, :4], rows[:, 4], points)

    def _predict(self, queries: Sequence[Query], workers: int) -> Iterator[Answer | str]:
        """Workers cut the crops, and threads run and decode them, so that a GPU stays busy."""
        cut = partial(_cut_crops, self._top_down and self._top_down.cropper)
        chunks = (queries[i : i + _CHUNK] for i in range(0, len(queries), _CHUNK))
        crops = parallel_map(cut, chunks, workers if queries else 0)
        for answers in in_order(self._look, crops, 1 + workers // 3, workers):
            yield from answers

    def _look(self, cut: "_Crops") -> list[Answer | str]:
        found = np.empty((sum(len(rows) for rows, _, _ in cut.batches), self._count, 3))
        for rows, pixels, matrices in cut.batches:
            assert self._top_down
            points, scores, _ = self._top_down.on_crops(pixels.numpy(), matrices, self._mirrors)
            found[rows] = np.dstack([points, scores])
        estimates, answers = iter(found), list[Answer | str]()
        for query, outcome in cut.pictures:
            if isinstance(outcome, str):
                answers.append(outcome)
            elif query.boxes is None:
                answers.append(self._search(query.path))
            else:
                points = np.full((len(query.boxes), self._count, 3), np.nan)
                for row in np.flatnonzero(_large_enough(query.boxes)) if self._top_down else ():
                    points[row] = next(estimates)
                answers.append(Answer(outcome, query.boxes, np.ones(len(points)), points))
        return answers

    @property
    def _mirrors(self) -> bool:
        return bool(self._flip_test and self._top_down and self._top_down.skeleton.flip_pairs)

    def _search(self, path: Path) -> Answer | str:
        assert self.pipeline
        try:
            image, size = read_for_prediction(path)
        except FeatherposeError as error:
            return str(error)
        floor = self.pipeline.manifest.min_score / 2
        poses = self.pipeline(image, size, floor, MAX_PEOPLE, self._mirrors)
        points = np.dstack([poses.keypoints, poses.keypoint_scores])
        return Answer(size, poses.boxes, poses.scores, points)


class _Crops(NamedTuple):
    pictures: list[tuple[Query, Size | str]]  # each with its size, or why it cannot be read
    batches: list[tuple[list[int], torch.Tensor, list[Array]]]  # places, pixels and matrices


def _large_enough(boxes: Array) -> Array:
    return box_length(boxes) >= _LEAST_SIDE


def _cut_crops(cropper: Cropper | None, queries: Sequence[Query]) -> _Crops:
    pictures: list[tuple[Query, Size | str]] = []
    crops, matrices = [], []
    for query in queries:
        if query.boxes is None:
            pictures.append((query, (0, 0)))
            continue
        try:
            image, size = read_for_prediction(query.path)
        except FeatherposeError as error:
            pictures.append((query, str(error)))
            continue
        pictures.append((query, size))
        if cropper:
            for box in query.boxes[_large_enough(query.boxes)]:
                fitted = cropper.fitted(box)
                matrices.append(fitted.matrix(box))
                crops.append(fitted.cut(image, size, matrices[-1]))
    parts = [
        (rows, torch.from_numpy(np.stack([crops[i] for i in rows])), [matrices[i] for i in rows])
        for rows in batches([crop.shape for crop in crops], _MOST_CROPS)
    ]
    return _Crops(pictures, parts)
