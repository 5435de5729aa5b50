"""The job of bench/segment.py in MONAI: all of it on the GPU, in FP16 and channels-last."""

import json
import sys
import time

import networks
import nibabel
import numpy as np
import torch
from monai.inferers import sliding_window_inference


@torch.inference_mode()
def main(weights: str, scan: str, output: str) -> None:
    start = time.perf_counter()
    model = networks.UNet3d().eval()
    model.load_state_dict(torch.load(weights))
    model.to("cuda", torch.float16, memory_format=torch.channels_last_3d)
    image = nibabel.Nifti1Image.from_filename(scan)
    voxels = torch.from_numpy(np.asarray(image.dataobj).T).cuda().float()[None, None]
    torch.cuda.synchronize()

    loaded = time.perf_counter()
    voxels = (voxels - voxels.mean()) / voxels.std(correction=0)
    scores = sliding_window_inference(
        voxels, 128, 1, lambda window: model(window.half()).float(), overlap=0.5, mode="gaussian"
    )
    labels = scores[0].argmax(0).byte().cpu().numpy()

    labelled = time.perf_counter()
    nibabel.Nifti1Image(labels.T, image.affine).to_filename(output)
    seconds = {"job_ms": time.perf_counter() - start, "windows_ms": labelled - loaded}
    print(json.dumps({key: 1e3 * value for key, value in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
