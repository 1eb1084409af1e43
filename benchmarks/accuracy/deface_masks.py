"""Write the pixels that deface changes with its defaults. Runs in the environment of deface.

`python deface_masks.py IMAGE_DIRECTORY MASK_DIRECTORY` writes one PNG file per image.
"""

import sys
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from deface.centerface import CenterFace
from deface.deface import anonymize_frame

if __name__ == "__main__":
    detector = CenterFace()
    for path in sorted(Path(sys.argv[1]).iterdir()):
        if not (target := Path(sys.argv[2], f"{path.stem}.png")).exists():
            image = imageio.imread(path)
            detections, _ = detector(image, threshold=0.2)
            # Blurring changes every pixel of noise, also where the image is uniform.
            noise = np.random.default_rng(0).integers(0, 256, (*image.shape[:2], 3), np.uint8)
            anonymize_frame(detections, blurred := noise.copy(), 1.3, "blur", True, False, None, 20)
            imageio.imwrite(target, (blurred != noise).any(axis=2).astype(np.uint8) * 255)
