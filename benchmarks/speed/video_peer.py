"""Process one video without facespan, in one process, as a baseline for `footage_speed`.

python video_peer.py VIDEO MODELS    detect and embed five frames a second with OpenCV
python video_peer.py VIDEO           decode every frame with PyAV, without converting it
"""

import sys
from types import SimpleNamespace

_FRAMES_PER_SECOND = 5


def count_opencv_faces(path: str, models_directory: str) -> int:
    from peer import OpenCV

    library = OpenCV(SimpleNamespace(reduction=1, models=models_directory, threshold=0.9))
    capture = library.cv2.VideoCapture(path)
    step = capture.get(library.cv2.CAP_PROP_FPS) / _FRAMES_PER_SECOND
    frame_index = face_count = 0
    while capture.grab():
        if frame_index % step < 1:
            face_count += len(library.process_frame(capture.retrieve()[1]))
        frame_index += 1
    return face_count


def count_decoded_frames(path: str) -> int:
    import av

    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0))


if __name__ == "__main__":
    print((count_opencv_faces if sys.argv[2:] else count_decoded_frames)(*sys.argv[1:]))
