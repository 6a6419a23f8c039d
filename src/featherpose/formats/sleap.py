"""A SLEAP file of predicted instances, with a track for each id. It names the clip as its video."""

import os
from pathlib import Path

from featherpose.files import atomic
from featherpose.formats.results import Results
from featherpose.formats.table import person_ids
from featherpose.media.sources import frame_files
from featherpose.poses import KEYPOINT_THRESHOLD


def write(path: Path, clip: Results) -> None:
    import sleap_io

    names = list(clip.skeleton.names)
    skeleton = sleap_io.Skeleton(names, [(names[a], names[b]) for a, b in clip.skeleton.limbs])
    skeleton.add_symmetries([(names[a], names[b]) for a, b in clip.skeleton.flip_pairs])
    source = Path(clip.source).absolute()
    stills = [str(source / file) for file in frame_files(source)] if os.path.isdir(source) else []
    # Without a backend, a list of stills is saved in a form that cannot be loaded.
    video = sleap_io.Video(stills or str(source), open_backend=bool(stills))
    tracks, frames = {}, []
    for frame in clip:
        poses, instances = frame.poses, []
        for i, id in enumerate(person_ids(frame)):
            if id not in tracks:
                tracks[id] = sleap_io.Track(f"id_{id}")
            instance = sleap_io.PredictedInstance.from_numpy(
                poses.keypoints[i],
                skeleton,
                point_scores=poses.keypoint_scores[i],
                score=float(poses.scores[i]),
                track=tracks[id],
            )
            instance.points["visible"] = poses.keypoint_scores[i] >= KEYPOINT_THRESHOLD
            instances.append(instance)
        frames.append(sleap_io.LabeledFrame(video, frame.index, instances))
    labels = sleap_io.Labels(frames, [video], [skeleton], [tracks[id] for id in sorted(tracks)])
    with atomic(path) as temporary:
        sleap_io.save_slp(labels, str(temporary), verbose=False)
