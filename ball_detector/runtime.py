"""Configure a node or command-line process. The library API does none of this."""

from __future__ import annotations

import ctypes
import os
import platform

from ball_detector.errors import BallDetectorError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def prepare_process() -> None:
    """Limit threads and page faults, then load OpenCV. Call this before importing NumPy."""
    # The tasks are too small for a thread pool, which would only spin on a robot's few cores.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")
    # The package's own messages report an unreadable file, once.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if platform.libc_ver()[0] == "glibc":
        # By default each frame's buffers go back to the kernel, and fault in again page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    try:
        import cv2
    except (ImportError, AttributeError) as error:
        raise BallDetectorError(
            f"OpenCV does not load ({error}). On a robot, install python3-opencv with rosdep and "
            "remove any NumPy that pip added (`pip uninstall numpy`); elsewhere, "
            "`pip install opencv-python-headless`"
        ) from error
    cv2.setNumThreads(int(os.environ["OPENCV_FOR_THREADS_NUM"]))
