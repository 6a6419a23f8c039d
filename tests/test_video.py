import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import COMMAND, ffmpeg, probe, program
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from featherpose import SAMPLE, FeatherposeError, read_results
from featherpose.files import owning
from featherpose.media.sources import read_frames
from featherpose.media.video_writer import VideoWriter

H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p")


def make_clip(path, *options, seconds=1, rate="10", sound=()):
    """A small clip of the sample photo, drifting sideways."""
    picture = ("-loop", 1, "-framerate", rate, "-t", seconds, "-i", SAMPLE)
    drift = "crop=560:420:mod(n*2\\,80):40,scale=280:210:out_range=tv"
    ffmpeg(*picture, *sound, "-vf", drift, *(options or H264), path)
    return Path(path)


def tone(seconds):
    return ("-f", "lavfi", "-t", seconds, "-i", "aevalsrc=sin(3000*t)*gt(t\\,0.5)")


def frame_times(path):
    packets = probe(path, "-select_streams", "v", "-show_entries", "packet=pts_time")["packets"]
    return sorted(float(packet["pts_time"]) for packet in packets)


def read_all(path):
    """The frames, and the error that followed them."""
    frames = []
    try:
        for frame in read_frames(path, 30):
            frames.append(frame)
    except FeatherposeError as error:
        return frames, str(error)
    return frames, None


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_tags_apply_as_in_a_player(tmp_path, degrees):
    plain = make_clip(tmp_path / "plain.mp4", seconds=0.2)
    content = bytearray(plain.read_bytes())
    cos, sin = (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([cos, sin, 0, -sin, cos], ">i4").tobytes()
    (tmp_path / "turned.mp4").write_bytes(content)
    ffmpeg("-i", tmp_path / "turned.mp4", "-frames:v", 1, tmp_path / "player.png")
    shown = np.asarray(Image.open(tmp_path / "player.png"), int)
    image = read_all(tmp_path / "turned.mp4")[0][0][2]
    assert np.abs(image - shown).mean() < 3
    assert np.abs(np.rot90(image, degrees // 90) - read_all(plain)[0][0][2].astype(int)).max() == 0


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        (
            "ten-bit.MOV",
            ("-c:v", "libx265", "-pix_fmt", "yuv420p10le", "-x265-params", "log-level=none"),
            (280, 210),
        ),
        ("wide-pixels.mp4", (*H264, "-s", "140x210", "-aspect", "4:3"), (280, 210)),
        (
            "odd.mkv",
            ("-c:v", "ffv1", "-pix_fmt", "yuv444p", "-s", "281x211", "-aspect", "281:211"),
            (281, 211),
        ),
        ("camcorder.mts", (*H264, "-f", "mpegts"), (280, 210)),
        ("old.avi", ("-c:v", "mpeg4", "-bf", "2", "-q:v", "3"), (280, 210)),
        ("h264.avi", H264, (280, 210)),
        ("bare.h264", H264, (280, 210)),
    ],
)
def test_ordinary_variety(cli, name, options, size):
    result = cli("predict", make_clip(name, *options, seconds=0.5), "--out", "out")
    assert (result.code, result.err) == (0, "")
    results = read_results(f"out/{Path(name).stem}.jsonl")
    assert results.size == size
    assert [(frame.index, frame.poses.ids.tolist()) for frame in results] == [
        (i, [1]) for i in range(5)
    ]
    assert np.linalg.norm(next(iter(results)).poses.point("nose")[0] - (148, 50)) < 10
    assert len(frame_times(f"out/{Path(name).stem}.mp4")) == 5


def test_uneven_timestamps_and_sound_reach_every_output(cli):
    make_clip("even.mp4", *H264, rate="30000/1001", sound=tone(1))
    ffmpeg(
        "-i", "even.mp4", "-vf", "select=lt(n\\,4)+not(mod(n\\,7))", "-fps_mode", "vfr", "clip.mp4"
    )
    assert cli("predict", "clip.mp4", "--out", "o", "--format", "dlc,coco,openpose,yolo").code == 0
    times = frame_times("clip.mp4")
    assert len({round(step, 3) for step in np.diff(times)}) > 1
    assert [frame.time for frame in read_results("o/clip.jsonl")] == pytest.approx(times, abs=1e-5)
    assert frame_times("o/clip.mp4") == pytest.approx(times, abs=1e-4)
    for table in ("o/clip.csv", "o/clip.angles.csv"):
        assert np.unique(np.loadtxt(table, delimiter=",", skiprows=1, usecols=1)) == pytest.approx(
            times, abs=1e-5
        )
    video, audio = probe("o/clip.mp4", "-show_streams")["streams"]
    assert (video["codec_name"], video["pix_fmt"], audio["codec_name"]) == (
        "h264",
        "yuv420p",
        "aac",
    )
    ffmpeg("-i", "o/clip.mp4", "-ar", 8000, "-ac", 1, "-f", "f32le", "sound.raw")
    assert np.argmax(np.abs(np.fromfile("sound.raw", "f4")) > 0.3) / 8000 == pytest.approx(
        0.5, abs=0.03
    )
    assert {path.name for path in Path("o").iterdir()} == {"clip_json"} | {
        f"clip.{ending}"
        for ending in (
            "mp4",
            "jsonl",
            "csv",
            "angles",
            "angles.csv",
            "dlc.csv",
            "coco.json",
            "yolo",
        )
    }


def test_colours_survive_the_round_trip(cli):
    cli("predict", make_clip("clip.mp4", seconds=0.2), "--out", "o", "--min-score", 1)
    before, after = (read_all(path)[0][0][2].astype(int) for path in ("clip.mp4", "o/clip.mp4"))
    assert np.abs((after - before)[110:130, 110:150].mean((0, 1))).max() < 4


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "cut.ts"])
def test_a_cut_off_file_gives_what_it_can_and_fails(cli, name):
    content = make_clip(name, *H264, "-g", 1, "-movflags", "faststart", seconds=2).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2 + 1])
    result = cli("predict", name, "--out", "o")
    assert (result.code, len(result.err.splitlines())) == (1, 1)
    assert "cut off" in result.err
    assert 6 < len(list(read_results("o/cut.jsonl"))) == len(frame_times("o/cut.mp4")) < 12


def test_frames_after_a_damaged_one_keep_their_index(tmp_path):
    path = make_clip(tmp_path / "clip.mp4", *H264, "-g", 1)
    packet = probe(path, "-show_packets")["packets"][4]
    content, start, size = bytearray(path.read_bytes()), int(packet["pos"]), int(packet["size"])
    content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    frames, error = read_all(path)
    assert [(i, round(10 * time)) for i, time, _ in frames] == [(i, i) for i in range(10) if i != 4]
    assert "1 damaged frame could not" in error


def test_workers_share_out_clips_and_a_bad_one_costs_only_itself(cli):
    clips = [make_clip(f"{name}.mp4") for name in "ab"]
    Path("bad.mp4").write_bytes(b"nonsense")
    result = cli("predict", clips[0], "bad.mp4", clips[1], "--workers", 2, "--out", "shared")
    assert (result.code, result.out.count("10 frames, 1 track")) == (1, 2)
    assert "bad.mp4" in result.err
    cli("predict", clips[0], "--out", "alone")
    for a, b in zip(read_results("shared/b.jsonl"), read_results("alone/a.jsonl"), strict=True):
        np.testing.assert_allclose(a.poses.keypoints, b.poses.keypoints, atol=0.05)


def test_the_drawn_clip_keeps_its_colours(tmp_path):
    colours = np.array([(255, 150, 20), (30, 175, 255), (20, 200, 40), (128, 128, 128)], np.uint8)
    writer = VideoWriter(tmp_path / "a.mp4", (1280, 720), 10)
    writer.write(np.ascontiguousarray(np.broadcast_to(colours.repeat(320, 0), (720, 1280, 3))), 0)
    writer.close()
    ffmpeg("-i", tmp_path / "a.mp4", "-pix_fmt", "rgb24", tmp_path / "a.rgb")
    shown = np.fromfile(tmp_path / "a.rgb", np.uint8).reshape(720, 1280, 3)[360, 160::320]
    assert np.abs(shown.astype(int) - colours).max() <= 4


def test_a_trimmed_clip_and_longer_sound_are_not_damage(tmp_path):
    whole = make_clip(tmp_path / "whole.mp4", seconds=2)
    ffmpeg("-ss", 0.75, "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    frames, error = read_all(tmp_path / "trimmed.mp4")
    assert (error, [index for index, *_ in frames]) == (None, list(range(12)))
    assert read_all(make_clip(tmp_path / "sound.mkv", sound=tone(3)))[1] is None


def test_the_real_clips_read_whole(data):
    frames, error = read_all(data / "videos" / "signing.mkv")
    assert (len(frames), error) == (89, None)


def test_a_folder_of_frames_is_read_in_natural_order_past_a_bad_one(cli):
    Path("frames").mkdir()
    for i in (1, 2, 10):
        Image.new("RGB", (32, 32), (i, 0, 0)).save(f"frames/{i}.png")
    Path("frames/3.png").touch()
    frames, error = read_all("frames")
    assert [(index, image[0, 0, 0]) for index, _, image in frames] == [(0, 1), (1, 2), (3, 10)]
    assert "3.png" in error
    assert cli("predict", "frames", "--fps", 4, "--out", "o").code == 1
    assert frame_times("o/frames.mp4") == [0, 0.25, 0.75]


def test_what_is_not_a_video_gets_one_line(cli):
    ffmpeg(*tone(0.2), "sound.mp4")
    Path("text.mp4").write_text("hello")
    result = cli("predict", "sound.mp4", "text.mp4", "camera:987")
    assert result.code == 1
    for line, cause in zip(
        result.err.splitlines(), ["no video stream", "not a video", "plugged in"], strict=True
    ):
        assert cause in line
    assert not Path("featherpose-out").exists()


def test_a_missing_extra_is_named(cli, monkeypatch):
    Path("clip.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in cli("predict", "clip.mp4").err


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
@pytest.mark.parametrize("ending", ["ctrl-c", "kill", "full disk"])
def test_the_work_so_far_outlives_a_stop(tmp_path, ending):
    import resource

    make_clip(tmp_path / "part.mp4", seconds=4)
    ffmpeg("-stream_loop", 200, "-i", tmp_path / "part.mp4", "-c", "copy", tmp_path / "clip.mp4")

    def prepare():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if ending == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    command = [*COMMAND, "predict", "clip.mp4", "--out", "o"]
    lines = tmp_path / "o" / "clip.jsonl"
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=prepare
    ) as job:
        while job.poll() is None and not (lines.exists() and lines.stat().st_size > 60_000):
            threading.Event().wait(0.05)
        if ending == "kill":
            second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert (second.returncode, "another command" in second.stderr) == (1, True)
        job.send_signal(signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        assert "Traceback" not in job.communicate()[1]
    assert job.returncode != 0
    assert len(list(read_results(lines))) > 20
    assert len(frame_times(tmp_path / "o" / "clip.mp4")) >= 10
    assert (tmp_path / "o" / "clip.unfinished").exists()
    with owning(tmp_path / "o", "clip"):  # the lock has gone with its process
        pass


class Camera:
    """Takes a frame each time that `shutter` is released."""

    def __init__(self):
        self.shutter, self.asking, self.taken, self.released = (
            threading.Semaphore(1),
            threading.Semaphore(0),
            0,
            False,
        )

    def isOpened(self):
        return True

    def read(self):
        self.asking.release()
        self.taken += 1
        return self.shutter.acquire(timeout=1), np.full((8, 8, 3), (self.taken, 0, 200), np.uint8)

    def release(self):
        self.released = True


def test_a_camera_drops_frames_and_never_lags(monkeypatch):
    camera = Camera()
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: camera)
    frames = read_frames("camera:0", 30)
    assert next(frames)[:2] == (0, 0)
    camera.shutter.release(5)
    for _ in range(7):
        camera.asking.acquire()
    index, _, image = next(frames)
    assert (index, image[0, 0].tolist()) == (5, [200, 0, 6])
    with pytest.raises(FeatherposeError, match="stopped"):
        next(frames)
    assert camera.released


def test_show_opens_a_window(tmp_path):
    pytest.importorskip("tkinter")
    command = [
        program("xvfb-run"),
        "-a",
        *COMMAND,
        "predict",
        make_clip(tmp_path / "a.mp4"),
        "--show",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert len(list(read_results(tmp_path / "featherpose-out" / "a.jsonl"))) == 10


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_show_without_a_screen_gets_one_line(cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "--show needs" in cli("predict", make_clip("a.mp4", seconds=0.1), "--show").err


def test_a_time_lapse_keeps_its_hours_and_refuses_a_frame_of_another_size(cli):
    for i, side in enumerate((32, 64, 32)):
        Image.new("RGB", (side, side)).save(f"{i}.png")
    result = cli("predict", ".", "--fps", 1 / 3600, "--out", "o")
    assert "1.png: is not 32x32" in result.err
    assert frame_times(*Path("o").glob("*.mp4")) == [0, 7200]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_a_part_has_the_indices_times_and_pixels_of_the_whole(tmp_path, name):
    path = make_clip(tmp_path / name, *H264, "-g", 7, seconds=3)
    whole = read_all(path)[0]
    for start, end in ((0, 0.5), (0.7, 1.5), (1.35, 2.1), (2.9, 99)):
        part = list(read_frames(path, start=start, end=end))
        expected = [frame for frame in whole if start <= round(frame[1], 6) < end]
        assert [frame[:2] for frame in part] == [frame[:2] for frame in expected] != []
        assert np.array_equal(part[0][2], expected[0][2])
    with pytest.raises(FeatherposeError, match=r"ends at 2\.90 s"):
        list(read_frames(path, start=5))


def test_the_command_and_track_give_the_same_part(cli, model):
    make_clip("a.mp4", *H264, "-g", 4, seconds=2, sound=tone(2))
    assert cli("predict", "a.mp4", "--start", 0.3, "--end", 0.9, "--out", "o").code == 0
    stored, tracked = list(read_results("o/a.jsonl")), model.track("a.mp4", start=0.3, end=0.9)
    assert [frame.index for frame in stored] == list(range(3, 9))
    for a, b in zip(stored, tracked, strict=True):
        np.testing.assert_allclose(a.poses.keypoints, b.poses.keypoints, atol=0.01)
    assert frame_times("o/a.mp4") == pytest.approx(np.arange(6) / 10, abs=1e-3)
    ffmpeg("-i", "o/a.mp4", "-ar", 8000, "-ac", 1, "-f", "f32le", "sound.raw")
    loud = np.abs(np.fromfile("sound.raw", "f4")) > 0.3
    assert np.argmax(loud) / 8000 == pytest.approx(0.2, abs=0.03)


@pytest.fixture(scope="module", params=["a.mp4", "hevc.mp4", "a.mkv", "a.ts", "a.avi"])
def unharmed(request, tmp_path_factory):
    """A clip, its frames' indices by their pixels, and the bytes where damage may lie."""
    path = tmp_path_factory.mktemp("clip") / request.param
    codec = ("-c:v", "libx265", "-x265-params", "log-level=none") if "hevc" in path.name else H264
    codec = ("-c:v", "mjpeg", "-pix_fmt", "yuvj420p") if path.suffix == ".avi" else codec
    ffmpeg("-f", "lavfi", "-i", "testsrc2=96x64:30:2", *codec, "-g", 12, path)
    packets = probe(path, "-show_packets")["packets"]
    frames, error = read_all(path)
    assert (len(frames), error) == (60, None)
    # Without a table of packets, a file that has lost its start seems to have begun later.
    first = int(packets[0 if path.suffix == ".mp4" else 1]["pos"])
    last = int(packets[-1]["pos"]) + int(packets[-1]["size"])
    return path, {image.tobytes(): index for index, _, image in frames}, first, last


@settings(max_examples=30)
@given(place=st.integers(0, 999), length=st.sampled_from([200, 1000, 4000]), noise=st.booleans())
def test_damage_at_any_place_never_shifts_an_index(unharmed, place, length, noise):
    path, indices, first, last = unharmed
    content, start = bytearray(path.read_bytes()), first + place * (last - first) // 1000
    length = min(length, last - start)
    garbage = np.random.default_rng(place).bytes(length) if noise else bytes(length)
    content[start : start + length] = garbage
    (harmed := path.with_stem("harmed")).write_bytes(content)
    frames, error = read_all(harmed)
    order = [index for index, *_ in frames]
    assert order == sorted(set(order))
    for index, time, _ in frames:
        assert round(30 * time) == index < 60
    # A decoder may hide a damaged frame behind a copy of another, which then comes twice.
    places = {}
    for index, _, image in frames:
        places.setdefault(image.tobytes(), []).append(index)
    assert all(indices[pixels] in places[pixels] for pixels in places.keys() & indices.keys())
    assert len(frames) == 60 or error or path.suffix == ".ts"


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("offset", [0, 500])
def test_transport_streams_joined_end_to_end_are_one_clip(cli, offset):
    first = make_clip("1.ts", *H264, sound=tone(1))
    second = make_clip("2.ts", *H264, "-output_ts_offset", offset, sound=tone(1))
    result = cli("predict", joined(Path("a.ts"), first, second), "--out", "o", "--min-score", 1)
    assert (result.code, result.err) == (0, "")
    frames = [(frame.index, round(10 * frame.time, 3)) for frame in read_results("o/a.jsonl")]
    assert frames == [(i, i) for i in range(20)]
    assert float(probe("o/a.mp4", "-show_streams")["streams"][1]["duration"]) > 1.9


@pytest.mark.parametrize("shape", ["pad=60:120", "pad=160:120,scale=80:120"])
def test_a_change_of_shape_stretches_nothing(tmp_path, shape):
    square = ("-f", "lavfi", "-i", "color=white:40x40:10:0.5", "-vf")
    ffmpeg(*square, "pad=160:120", *H264, tmp_path / "1.ts")
    ffmpeg(*square, shape, *H264, tmp_path / "2.ts")
    frames, error = read_all(joined(tmp_path / "a.ts", tmp_path / "1.ts", tmp_path / "2.ts"))
    assert (len(frames), error) == (10, None)
    for _, _, image in frames:
        assert image.shape == (120, 160, 3)
        assert cv2.boundingRect((image[..., 0] > 128).astype("u1"))[2:] == (40, 40)


def test_a_guessed_rate_is_announced_and_fps_holds_for_any_clip(cli):
    make_clip("a.mjpeg", "-pix_fmt", "yuvj420p", seconds=0.3)
    make_clip("b.mp4", seconds=0.3)
    assert "assume 25 fps" in cli("predict", "a.mjpeg", "--out", "x", "--min-score", 1).err
    assert read_results("x/a.jsonl").clock == "guessed"
    assert not cli("predict", "a.mjpeg", "b.mp4", "--fps", 50, "--out", "o", "--min-score", 1).err
    for name in "ab":
        assert [frame.time for frame in read_results(f"o/{name}.jsonl")] == [0, 0.02, 0.04]
        assert frame_times(f"o/{name}.mp4") == [0, 0.02, 0.04]


@pytest.mark.parametrize(
    ("captured", "clock", "step"), [(80, "capture", 1 / 80), (11, "file", 0.1)]
)
def test_slow_motion_is_timed_in_real_seconds(cli, captured, clock, step):
    tag = ("-movflags", "use_metadata_tags", "-metadata", f"com.android.capture.fps={captured}")
    result = cli("predict", make_clip("a.mp4", *H264, *tag, seconds=0.3), "--min-score", 1)
    results = read_results("featherpose-out/a.jsonl")
    assert (results.clock, "real seconds" in result.err) == (clock, clock == "capture")
    assert [frame.time for frame in results] == pytest.approx([0, step, 2 * step])
    assert frame_times("featherpose-out/a.mp4") == [0, 0.1, 0.2]


def test_tags_that_are_not_utf8_do_no_harm(cli):
    tags = [x for where in ("-metadata", "-metadata:s:v") for x in (where, "title=cafe")]
    clip = make_clip("a.mkv", *H264, *tags, seconds=0.2)
    clip.write_bytes(clip.read_bytes().replace(b"cafe", b"caf\xe9"))
    result = cli("predict", clip)
    assert (result.code, result.err, "2 frames" in result.out) == (0, "", True)


def test_the_default_stream_is_the_one_read(tmp_path):
    sources = [x for c in ("red", "blue") for x in ("-f", "lavfi", "-i", f"color={c}:32x32:10:0.2")]
    choice = ("-disposition:v:0", 0, "-disposition:v:1", "default")
    ffmpeg(*sources, "-map", 0, "-map", 1, *choice, *H264, tmp_path / "a.mkv")
    assert read_all(tmp_path / "a.mkv")[0][0][2][0, 0].argmax() == 2


def test_an_orientation_message_turns_every_frame(tmp_path):
    plain = make_clip(tmp_path / "plain.mp4", seconds=0.5)
    message = "h264_metadata=display_orientation=insert:rotate=90"
    ffmpeg("-i", plain, "-c", "copy", "-bsf:v", message, tmp_path / "a.mp4")
    for turned, before in zip(read_all(tmp_path / "a.mp4")[0], read_all(plain)[0], strict=True):
        assert np.array_equal(turned[2], np.rot90(before[2]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dvd.VOB", ("-c:v", "mpeg2video", "-bf", 2, "-f", "vob")),
        ("tape.dv", ("-s", "720x576", "-pix_fmt", "yuv420p")),
        ("GL01.LRV", (*H264, "-f", "mp4")),
        ("cctv.mpg", H264),
        ("old.flv", ("-q:v", 3)),
        ("no-suffix", (*H264, "-f", "matroska")),
    ],
)
def test_whatever_ffmpeg_plays_is_a_clip(cli, name, options):
    make_clip(name, *options, rate="25", seconds=0.4)
    result = cli("predict", name, "--out", "o", "--no-draw", "--min-score", 1)
    assert (result.code, result.err) == (0, "")
    frames = read_results(f"o/{Path(name).stem}.jsonl")
    assert [(f.index, round(25 * f.time, 3)) for f in frames] == [(i, i) for i in range(10)]


def test_timestamps_that_only_count_packets_do_not_reorder_frames(tmp_path):
    bare = make_clip(tmp_path / "a.h264", *H264, "-x264-params", "b-adapt=0")
    ffmpeg("-i", bare, "-c", "copy", tmp_path / "a.mp4")
    copied, error = read_all(tmp_path / "a.mp4")
    originals = [image.tobytes() for _, _, image in read_all(bare)[0]]
    order = [originals.index(image.tobytes()) for _, _, image in copied]
    assert (error, order) == (None, sorted(order))
    assert len(order) >= 8


def test_ycgco_keeps_its_colours(tmp_path):
    np.repeat(np.uint8([110, 128 - 10, 128 + 80]), 32 * 32).tofile(tmp_path / "planes")
    source = ("-f", "rawvideo", "-pix_fmt", "yuv444p", "-s", "32x32", "-i", tmp_path / "planes")
    tags = "colormatrix=YCgCo:fullrange=on"
    ffmpeg(*source, "-c:v", "libx264", "-qp", 0, "-x264-params", tags, tmp_path / "a.mp4")
    assert read_all(tmp_path / "a.mp4")[0][0][2][9, 9].tolist() == [200, 100, 40]


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    plain = make_clip(tmp_path / "plain.mp4", *H264, "-crf", 5, seconds=0.1)
    to_hdr = (
        "zscale=min=170m:tin=709:pin=709:rin=tv:m=2020_ncl:p=2020:r=tv:npl=203:"
        f"t={transfer},format=yuv420p10le"
    )
    ffmpeg("-i", plain, "-vf", to_hdr, "-c:v", "libx264", "-crf", 5, tmp_path / "hdr.mov")
    before, after = (read_all(path)[0][0][2].astype(int) for path in (plain, tmp_path / "hdr.mov"))
    assert np.abs(after - before).mean() < 5


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "散歩", "x" * 248], ids=range(3))
def test_any_name_will_do(cli, name, recwarn):
    make_clip("a.mp4", seconds=0.2).rename(f"{name}.mp4")
    result = cli("predict", f"{name}.mp4", "--format", "openpose")
    assert (result.code, result.err, "2 frames, 1 track " in result.out) == (0, "", True)
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_an_unforeseen_failure_of_one_clip_does_not_end_the_job(cli, monkeypatch):
    monkeypatch.setattr("featherpose.jobs.clips.draw_on", None)
    result = cli("predict", make_clip("a.mp4", seconds=0.1), make_clip("b.mp4", seconds=0.1))
    assert [line.split(":")[0] for line in result.err.splitlines()] == ["a.mp4", "b.mp4"]
