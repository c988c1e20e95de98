"""GIFs and MP4s, streamed frame by frame so that their length costs no memory."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlrun.formats.storage import replacing

# A GIF's delays are whole hundredths of a second, and viewers slow down those under two.
HIGHEST_FPS = 25
_PALETTE = (  # One for each frame: a palette for the whole video would need all of it in memory.
    "split[a][b];[a]palettegen=max_colors=64:stats_mode=single[p];"
    "[b][p]paletteuse=new=1:dither=none"
)
FORMATS = {
    ".gif": ("gif", ["-vf", _PALETTE, "-loop", "0"]),
    ".mp4": ("libx264", ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]),
}


def captioned(picture: np.ndarray, text: str) -> np.ndarray:
    """Add a caption in a strip below the picture, so that the text hides nothing."""
    width = picture.shape[1]
    size = max(8, width // 24)
    strip = Image.new("RGB", (width, 2 * size))
    ImageDraw.Draw(strip).text((size // 2, size), text, "white", _font(size), anchor="lm")
    return np.concatenate([picture, np.asarray(strip)])


_font = functools.cache(ImageFont.load_default)


def write_video(frames: Iterator[np.ndarray], fps: float, path: Path) -> None:
    from moviepy.video.io.ffmpeg_writer import FFMPEG_VideoWriter

    first = next(frames)
    codec, options = FORMATS[path.suffix.lower()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path.absolute()) as scratch:
        size = first.shape[1], first.shape[0]
        with FFMPEG_VideoWriter(str(scratch), size, fps, codec, ffmpeg_params=options) as writer:
            encoder = writer.proc
            for frame in itertools.chain([first], frames):
                writer.write_frame(frame)
        if encoder.returncode:
            raise OSError(f"ffmpeg could not write {path} (status {encoder.returncode})")
