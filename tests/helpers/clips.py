"""In-memory rendering of synthetic scenes, and transcoding of clips."""

from fractions import Fraction

import av
import cv2

from stillwatch.model.loader import load_model
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch_trainer.fit import fit_model


def make_decoded_frame(number, time_s, bgr):
    planes = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    return DecodedFrame(number, time_s, av.VideoFrame.from_numpy_buffer(planes, "yuv420p"))


def render_frames(scene):
    return (make_decoded_frame(number, time_s, bgr) for number, (time_s, bgr) in enumerate(scene.render_frames(), 1))


def fit_scene(scene, directory, **options):
    """Save `scene` in `directory`, fit a model on it with `options`, and return the loaded model."""
    fit_model([scene.save(directory / "ordinary.mp4")], directory / "model", **options)
    return load_model(directory / "model")


def transcode(
    source, target, codec="libx264", pixel_format="yuv420p", transform=None, frame_filter=None, options=None, rotation=0
):
    """Re-encode the clip `source` to `target`, and return `target`.

    `transform` maps each BGR image. `frame_filter` selects frames by index; dropped frames leave gaps in the
    timestamps.
    """
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        rate_fps = reader.streams.video[0].average_rate
        stream = writer.add_stream(codec, rate_fps, options or {})
        stream.codec_context.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for index, input_frame in enumerate(reader.decode(video=0)):
            if frame_filter is not None and not frame_filter(index):
                continue
            bgr = input_frame.to_ndarray(format="bgr24")
            if transform:
                bgr = transform(bgr)
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = bgr.shape[:2]
            output_frame = av.VideoFrame.from_ndarray(bgr.copy(), format="bgr24")
            output_frame.pts = index
            output_frame.time_base = 1 / Fraction(rate_fps)
            writer.mux(stream.encode(output_frame))
        writer.mux(stream.encode())
    return target


def replace_pixels(frame, bgr, number, time_s):
    """Return a copy of `frame` with the image `bgr`. Unchanged pixels keep their YUV values, even below black level."""
    old_planes = cv2.cvtColor(frame.image.to_ndarray(format="bgr24"), cv2.COLOR_BGR2YUV_I420)
    new_planes = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    planes = cv2.add(frame.image.to_ndarray(), new_planes.astype("int16") - old_planes, dtype=cv2.CV_8U)
    return DecodedFrame(number, time_s, av.VideoFrame.from_numpy_buffer(planes, "yuv420p"))
