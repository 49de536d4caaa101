"""Turn the video of `make demo` into the README's animation. It needs OpenGL."""

import subprocess
import tempfile
from pathlib import Path

import imageio_ffmpeg

from cdcwm_agent import demo

PICTURE = Path(__file__).parents[2] / "docs/pictures/demo.gif"
SMALL_GIF = "fps=12.5,split[a][b];[a]palettegen=max_colors=32[p];[b][p]paletteuse=dither=none"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        demo.main(["--out", folder])
        if not (video := next(Path(folder).glob("*.mp4"), None)):
            raise SystemExit(f"{PICTURE} is left as it was.")
        flags = "-y", "-loglevel", "error", "-i", video, "-filter_complex", SMALL_GIF, PICTURE
        subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *flags], check=True)
