"""Writes frames as an H.264 MP4 in the pixel format that browsers play."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from rcrl_modules.storage import replacing

SMALLEST_SIDE = 256  # Smaller frames are enlarged, since players blur them.


@contextmanager
def write_video(path: Path, frames_per_second: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds one uint8 [H, W, 3] frame."""
    import av

    path.parent.mkdir(exist_ok=True)
    with (
        replacing(path) as unfinished,
        av.open(unfinished, "w", options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("h264", Fraction(frames_per_second).limit_denominator(100))
        stream.pix_fmt = "yuv420p"

        def add_frame(frame: np.ndarray) -> None:
            factor = -(-SMALLEST_SIDE // max(frame.shape[:2]))
            frame = frame.repeat(factor, 0).repeat(factor, 1)
            # yuv420p needs even sides.
            frame = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

        yield add_frame
        container.mux(stream.encode())
